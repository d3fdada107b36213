"""What every operator must do, over the entries of every family."""
