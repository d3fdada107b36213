"""Whole jobs, such as a decoding step or a data loader, with and without torch_ext."""
