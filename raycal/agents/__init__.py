"""Learners, and adapters for users' own."""
