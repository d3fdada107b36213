"""A seeded random sweep of every operator and backward, which looks for calls that are slow."""
