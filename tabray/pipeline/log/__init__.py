"""The steps from training to results for a log of positives."""
