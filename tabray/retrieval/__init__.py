"""Recommending from a log of positives: its catalogue and histories, the towers, and top lists."""
