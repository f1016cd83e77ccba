"""The 142 instruments of the simulated plant: each reads a quantity with lag, noise and quantisation."""

import numpy as np

# quantity: (tag letters, number of the first tag, sensors, resolution, noise, drift, longest lag in seconds)
SIGNALS = {
    "water temperature": ("TIT", 101, 12, 0.05, 0.01, 0.1, 3600),
    "raw turbidity": ("TUIT", 101, 8, 0.05, 0.05, 0.2, 1200),
    "raw pH": ("PHIT", 101, 6, 0.01, 0.002, 0.04, 1200),
    "conductivity": ("CIT", 101, 8, 1.0, 0.3, 3.0, 1800),
    "inflow": ("FIT", 101, 8, 0.1, 0.15, 0.3, 120),
    "coagulant": ("AIT", 201, 6, 0.1, 0.03, 0.2, 600),
    "settled turbidity": ("TUIT", 201, 8, 0.01, 0.01, 0.03, 1200),
    "treated pH": ("PHIT", 201, 6, 0.01, 0.002, 0.04, 600),
    "membrane pressure": ("PIT", 300, 14, 0.1, 0.1, 0.4, 60),
    "permeate flow": ("FIT", 301, 10, 0.1, 0.15, 0.3, 60),
    "permeate turbidity": ("TUIT", 301, 6, 0.001, 0.0005, 0.002, 300),
    "tank level": ("LIT", 401, 8, 0.1, 0.05, 0.3, 600),
    "backwash flow": ("FIT", 501, 5, 0.5, 0.0, 0.0, 30),
    "pump speed": ("SIT", 301, 8, 0.5, 0.1, 0.0, 30),
    "room temperature": ("TIT", 601, 8, 0.1, 0.02, 0.1, 3600),
    "production valve": ("XV", 301, 7, 1.0, 0.0, 0.0, 0),
    "backwash valve": ("XV", 501, 6, 1.0, 0.0, 0.0, 0),
    "drain valve": ("XV", 601, 4, 1.0, 0.0, 0.0, 0),
    "cleaning valve": ("XV", 701, 3, 1.0, 0.0, 0.0, 0),
    "operating mode": ("MODE", 1, 1, 1.0, 0.0, 0.0, 0),
}

TAGS = tuple(f"{letters}{first + i}" for letters, first, count, *_ in SIGNALS.values() for i in range(count))
_counts = [row[2] for row in SIGNALS.values()]
SIGNAL = np.repeat(np.arange(len(SIGNALS)), _counts)
RESOLUTION, NOISE, DRIFT, _longest_lag = np.array([row[3:] for row in SIGNALS.values()])[SIGNAL].T.copy()

# The first sensor of a quantity reads it directly; the others sit further downstream.
_downstream = np.concatenate([np.arange(count) / count for count in _counts])
LAG_POLE = 1 - 10 / (10 + _downstream * _longest_lag)  # the pole of each sensor's first-order lag
GAIN = 1 - 0.1 * _downstream * (_longest_lag > 0)
OFFSET = 5 * DRIFT * _downstream
