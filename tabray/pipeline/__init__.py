"""The steps between a prepared table and a finished run."""
