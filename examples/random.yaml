# Random draws for SAC, whose actions are continuous. Only the shortlist costs real steps.
collect: {env: Pendulum-v1, steps: 10000, policy: random}
agent: sac
params:
  lr: loguniform(1e-4, 3e-2)
  hidden: [32, 64]
search: random
trials: 6
steps: 3000
runs: 3
online: Pendulum-v1
online_candidates: shortlist
online_runs: 5
