"""Moves batches from a `DataLoader` worker to the loader, through shared memory that is reused.

PyTorch makes, faults in and unmaps a new shared-memory segment for every tensor, and for images
that takes most of a loader's time. Here a batch lies in one segment, which both processes keep
mapped. The worker writes a later batch into it once no tensor of either process uses it.

- `arena` allocates the leaves of one batch, in a segment that `pool` has chosen.
- `pickling` sends a leaf as its place in the segment, so the queue's pipe carries no tensor data.
- `descriptors` hands a segment to the loader, the first time that the loader needs it.
- `memory` raises a clear error if a new segment would not fit.
- `csrc/python/shared_segment.h` counts who uses a segment.
"""
