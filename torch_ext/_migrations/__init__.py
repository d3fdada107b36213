"""What only stored files need: names that earlier releases wrote, and that no code uses otherwise.

Nothing may be removed from here, since whatever users have stored opens in every later release.
"""

from torch_ext._migrations import operators, pickled_names  # noqa: F401
