"""LightGBM as a model family: an optional second baseline."""
