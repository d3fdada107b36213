"""`stack` and `cat`."""
