"""What `arx` and `state-space` are made of: lags and dead time, valves, and the nonlinear part."""
