import torch

# `make gpu-check` refuses to start without a GPU, so there these cannot pass by being left out.
collect_ignore_glob = [] if torch.cuda.is_available() else ["test_*"]
