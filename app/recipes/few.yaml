# For some hundreds of drawings, such as digits or gestures. Small batches give it enough steps, and
# strong augmentation stands in for the writers whom it has not seen.
#
#   sketchray train gestures/ --recipe few
model: joint
model_options: {filters: [32, 96, 256], coarse_sequence: true, dense: 768, dropout: 0.2}
encoding: {name: both, size: 12, points: 48}
augment: {stretch: 0.35, shear: 0.35, rotate: 15, shrink: 0.2}
optimizer: {name: muon, learning_rate: 0.009, weight_decay: 0.12, warmup: 0.03, decay: linear}
label_smoothing: 0.1
precision: auto
batch_size: 128
budget: {steps: 400}
