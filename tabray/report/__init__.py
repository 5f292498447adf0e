"""What a person reads: progress and summaries."""
