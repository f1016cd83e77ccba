# Optuna proposes DQN's candidates from the scores so far. Add `sampler: gp` for its Gaussian process.
collect: {env: CartPole-v1, steps: 5000}
agent: dqn
params:
  lr: loguniform(1e-5, 1e-1)
  epsilon: uniform(0.01, 0.3)
  target_period: randint(1, 200)
search: optuna
trials: 16
steps: 4000
runs: 4
