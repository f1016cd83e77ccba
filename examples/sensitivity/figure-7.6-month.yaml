# Coblin's Figure 7.6: the fine-tuning learning rate for a deployment a month after the log, on the solar year.
# The thesis: 3.2 million rows, 2x512 and batch 256, a Laplacian metric, 10 runs on each of 5 copies.
log: ../../../shared/data/solar_thermal/2017
end: 2017-06-30
predict: Temperatur Sensor 1 [ °C]
gamma: 0.9
model: knn
pretrain: split
starts: nearest
params:
  lr: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
steps: 4000
score_last: 0.25
runs: 2
racing: false
reconcile: worst-rank
online: ../../../shared/data/solar_thermal/2017
online_start: 2017-08-01
online_end: 2017-08-07
