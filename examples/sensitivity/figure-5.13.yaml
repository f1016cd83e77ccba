# Coblin's Figure 5.13: SAC's temperature in the four-room gridworld.
# The thesis: batch 256, 30,000 steps a run, 20 runs on each of 5 models.
collect: {env: raycal/FourRooms-v0, steps: 20000, policy: mixed}
agent: sac
model: knn
params:
  temperature: [0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95]
steps: 15000
score: episodes
runs: 2
racing: false
reconcile: worst-rank
online: raycal/FourRooms-v0
