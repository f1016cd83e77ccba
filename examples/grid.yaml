# Every combination of the listed values, for tile-coded Sarsa on a simulated Puddle World log.
collect: {env: raycal/PuddleWorld-v0, steps: 5000}
agent: sarsa
params:
  lr: [0.03, 0.1, 0.3]
  epsilon: [0.0, 0.1, 0.3]
search: grid
online: raycal/PuddleWorld-v0
