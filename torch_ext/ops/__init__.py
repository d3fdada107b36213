"""One module for each operator family: its functions, checks, decompositions and rules."""
