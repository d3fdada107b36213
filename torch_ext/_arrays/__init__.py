"""What stands behind `TensorArray`: a store for each kind of array, with the same methods.

| Store | For | Holds |
| `fixed.FixedStore` | A capacity | A buffer, and its length as a tensor beside it |
| `growing.GrowingStore` | One shape, no capacity | A buffer that doubles, and an int |
| `listed.ListStore` | Free sizes, or gradients | A tensor for each element |

A method that can fail takes `op`, the member's name for its errors, and fails before it changes
anything. Each `try_` method is a shortcut, which either does the whole call or returns False.
"""
