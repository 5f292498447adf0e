"""Encoders: from a table's cells to the packed arrays a network takes."""
