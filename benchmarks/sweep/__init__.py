"""A seeded random sweep of stack and unbind_copy, which looks for shapes that are slow."""
