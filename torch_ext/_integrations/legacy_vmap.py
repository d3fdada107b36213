"""Rules for the older batching behind `torch.autograd.functional.jacobian(vectorize=True)`.

Its fallback serves no operator that takes or returns a list, so those become stock operators.
"""

import torch

from torch_ext._stock import slices

_library = torch.library.Library("ext", "IMPL")
_library.impl("stack", slices.stack, "Batched")
_library.impl("unbind", slices.unbind, "Batched")
_library.impl("unbind_copy", slices.unbind_copy, "Batched")
