"""Generated calls of every operator, valid and not, each held to its oracle."""
