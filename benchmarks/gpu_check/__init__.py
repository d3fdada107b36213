"""Runs `make gpu-check`. It never imports torch, so it can report a crash or hang of torch."""
