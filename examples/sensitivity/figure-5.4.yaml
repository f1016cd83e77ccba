# Coblin's Figure 5.4: DQN's learning rate on fixed-horizon Acrobot.
# The thesis: 100,000 logged steps, 2x256 and batch 256, 20,000 steps a run, 20 runs on each of 5 models.
collect: {env: raycal/FixedHorizonAcrobot-v0, steps: 30000}
agent: dqn
model: knn
params:
  lr: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
steps: 20000
score: episodes
runs: 2
racing: false
reconcile: worst-rank
online: raycal/FixedHorizonAcrobot-v0
