"""Calibration models: simulators learned from a log."""
