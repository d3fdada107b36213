"""For each family, `<family>_entries.py` describes it and `test_<family>.py` has its own cases."""
