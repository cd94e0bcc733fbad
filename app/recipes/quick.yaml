# A small model, and the default unless there is data and budget for a larger one.
#
#   sketchray train train_simplified --minutes 5
#
# Two cores, five minutes, 338 classes of 1,000 drawings: test top-1 0.766, MAP@3 0.836.
model: joint
encoding: {name: both, size: 12, points: 48}
augment: {stretch: 0.12, shear: 0.12, rotate: 5}
optimizer: {name: muon, learning_rate: 0.009, weight_decay: 0.12, warmup: 0.03, decay: linear}
label_smoothing: 0.1
precision: auto
batch_size: 512
budget: {minutes: 5}
