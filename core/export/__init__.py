"""Zone summaries, agency schemas, reports and other products of a result."""
