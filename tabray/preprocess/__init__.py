"""The steps from files to a prepared table: read, split, profile and encode."""
