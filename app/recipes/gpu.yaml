# A large model for the full data, and the default on GPUs.
#
#   sketchray train train_simplified --classes kaggle
#
# Unmeasured: no GPU has run it. The settings are common ones for this network, not tuned ones.
# Start with `sketchray profile`, and with less than millions of drawings give it more --epochs.
model: resnet50v2
encoding: {name: order, size: 96, line_width: 2}
augment: {stretch: 0.1, shear: 0.1, rotate: 5, shrink: 0.1}
optimizer: {name: adamw, learning_rate: 0.002, weight_decay: 0.05, warmup: 0.03, clip_norm: 5}
label_smoothing: 0.05
precision: auto
batch_size: 1024
micro_batch_size: 512
budget: {epochs: 2}
validations: 10
checkpoint_every: 5m
