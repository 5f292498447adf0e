"""The model families of a log, and the lists that `recommend` makes of any run."""
