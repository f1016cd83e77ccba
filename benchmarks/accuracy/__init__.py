"""How truly a model foretells the response to unseen moves: python -m benchmarks.accuracy"""
