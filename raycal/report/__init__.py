"""What a person reads: terminal summaries and HTML pages."""
