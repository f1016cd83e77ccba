# Coblin's Figure 6.8: TD(0)'s learning rate, with a solar-thermal plant in place of the water plant.
# The thesis: 350,000 rows, 2x256 and batch 256, 22,100 steps a run.
log: ../../../shared/data/solar_thermal/2017/07
end: 2017-07-10
predict: Temperatur Sensor 1 [ °C]
gamma: 0.99
model: knn
params:
  lr: [1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
steps: 4000
score: nrmse
runs: 2
racing: false
reconcile: worst-rank
online: ../../../shared/data/solar_thermal/2017/07
online_end: 2017-07-15
