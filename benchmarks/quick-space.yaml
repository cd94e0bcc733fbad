# The space in which the recipe `quick` was tuned:
#
#   sketchray sweep DATA --space benchmarks/quick-space.yaml --trials 10 --minutes 1 --set validations=4
#
# `quick` is one size larger than the winner, since a minute favours a smaller model than five can train.
optimizer.learning_rate: {log-uniform: [0.004, 0.02]}
optimizer.weight_decay: {log-uniform: [0.03, 0.3]}
encoding.size: {choice: [10, 12, 14]}
model_options.filters: {choice: [32, 48]}
