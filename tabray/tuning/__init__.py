"""From a search-space file to Optuna suggestions to settings."""
