"""Embedding tables and their optimiser, which training reads with pull and updates with push."""
