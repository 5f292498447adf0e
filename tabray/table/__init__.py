"""Reading users' tables: files, column kinds, the id rule and splits."""
