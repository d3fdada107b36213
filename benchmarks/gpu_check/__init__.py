"""`make gpu-check`. It imports no torch, so it can report on a torch that crashes or hangs."""
