"""Searches and ranking for any noisy objective, on Ray Tune."""
