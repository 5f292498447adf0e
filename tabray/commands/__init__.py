"""One file for each command, which reads as its steps."""
