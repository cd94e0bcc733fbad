# The space in which the recipe `quick` was tuned. docs/performance.md gives the command.
optimizer.learning_rate: {log-uniform: [0.004, 0.02]}
optimizer.weight_decay: {log-uniform: [0.03, 0.3]}
encoding.size: {choice: [10, 12, 14]}
model_options.filters: {choice: [32, 48]}
