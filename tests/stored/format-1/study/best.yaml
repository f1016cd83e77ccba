# Tuned for runs of 200 steps, on observations scaled by scaling.json.
lr: 0.3
