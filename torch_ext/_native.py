"""The loaded native library.

Its entry points skip the boxing of `torch.ops`, take every argument by position, and return
`NotImplemented` for whatever `torch.ops` must see: subclasses, function modes, symbolic values.
"""

from torch_ext._build.loader import load

direct = load()
