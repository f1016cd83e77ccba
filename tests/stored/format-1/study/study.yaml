log: ../log.csv
agent: sarsa
steps: 200
model:
- knn
bootstraps: 2
runs: 2
dashboard: false
params:
  lr:
  - 0
  - 0.3
score: steps
search: grid
reconcile: expected-rank
seed: 0
