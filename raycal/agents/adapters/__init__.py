"""Agents that are not raycal's: a user's own function, or one of Stable-Baselines3's algorithms."""
