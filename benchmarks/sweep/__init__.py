"""A seeded random sweep of stack, unbind_copy and cat, which looks for shapes that are slow."""
