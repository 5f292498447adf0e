"""What a run reports: `result.json`, the terminal's summary and the HTML page."""
