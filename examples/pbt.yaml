# Population-based training gives a schedule, which is replayed beside the best fixed candidate.
collect: {env: Acrobot-v1, steps: 10000}
agent: sarsa
params:
  lr: loguniform(0.01, 1)
  epsilon: uniform(0, 0.3)
search: pbt
trials: 6
steps: 12000
intervals: 4
runs: 4
online: Acrobot-v1
