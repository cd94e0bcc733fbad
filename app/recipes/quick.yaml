# A small model, and the default unless the data or the budget calls for another.
#
#   sketchray train train_simplified --minutes 5
model: joint
model_options: {filters: [32, 96, 256], coarse_sequence: true, dense: 768, dropout: 0.1}
encoding: {name: both, size: 12, points: 48}
augment: {stretch: 0.15, shear: 0.15, rotate: 6}
optimizer: {name: muon, learning_rate: 0.009, weight_decay: 0.12, warmup: 0.03, decay: linear}
label_smoothing: 0.1
precision: auto
batch_size: 768
budget: {minutes: 5}
