# The well-known Kaggle MobileNet notebook, with its very pixels.
#
#   sketchray train train_simplified --recipe kaggle-mobilenet --classes kaggle
#
# It needs a GPU and the full data. The notebook is reported at 0.892 MAP@3 on
# Kaggle's leaderboard. It lowers its rate on plateaus, where this decays it evenly. OpenCV draws
# far more slowly than our own encoders, so give each GPU several CPUs.
model: mobilenet
encoding: {name: kaggle, size: 64}
optimizer: {name: adam, learning_rate: 0.002, warmup: 0.01, decay: linear}
batch_size: 680
budget: {epochs: 1}
validations: 10
