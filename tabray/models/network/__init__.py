"""The embedding network as a model family."""
