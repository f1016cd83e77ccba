"""A study from settings to result, on Ray."""
