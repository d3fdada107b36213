"""The operators that read and write one slot of an array, or many."""
