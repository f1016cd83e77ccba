"""Files and DataFrames to a Log."""
