# Your own agent is one function, in own_agent.py.
collect: {env: CartPole-v1, steps: 5000}
agent: own_agent.py:train
params:
  noise: [0.003, 0.3, 30.0]
  memory: [0.5, 0.95]
steps: 5000
runs: 4
online: CartPole-v1
