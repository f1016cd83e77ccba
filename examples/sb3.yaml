# Stable-Baselines3's algorithms take their own names for hyperparameters. Dots reach nested ones.
collect: {env: CartPole-v1, steps: 5000}
agent: sb3:PPO
params:
  learning_rate: [3e-5, 3e-3]
  n_steps: 256
  policy_kwargs.net_arch: [[16], [64, 64]]
steps: 3000
runs: 2
time_budget: 5min
