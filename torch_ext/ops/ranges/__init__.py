"""`range`, and its batched form `ranges`."""
