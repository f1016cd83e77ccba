"""What `arx` and `narx` are made of: lags and dead time, valves, and the nonlinear part."""
