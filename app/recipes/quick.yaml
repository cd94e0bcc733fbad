# A small model for CPUs, and the default.
#
#   sketchray train train_simplified --workers 2 --minutes 5
#
# Two cores, 338 classes of 1,000 drawings: test top-1 TBD.
model: small_cnn
encoding: {name: directions, size: 16}
augment: {stretch: 0.15, shear: 0.15, rotate: 6}
optimizer: {name: adamw, learning_rate: 0.004, weight_decay: 0.05, warmup: 0.03, decay: linear}
batch_size: 512
budget: {minutes: 5}
