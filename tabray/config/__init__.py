"""What the user asked for: flags, job files and settings by name."""
