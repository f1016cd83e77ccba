"""Simulated control loops: plants of shared parts, their PI controllers, and their historians' logs."""
