"""Embedding rows and their optimiser, behind pull and push."""
