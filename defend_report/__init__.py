"""What happened in runs, for people: status, explanations and the HTML page."""
