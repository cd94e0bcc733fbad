"""Our optimizers against Keras's, whose state the checkpoints hold."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from trainers import config
from trainers.training.optimizers import Optimizer

SHAPES = [(3, 3, 2, 4), (4,), (5, 3)]


def weights():
    return [tf.Variable(tf.random.stateless_normal(shape, (0, 1))) for shape in SHAPES]


@pytest.mark.parametrize(
    ("settings", "make"),
    [
        ({"name": "adamw"}, lambda: keras.optimizers.AdamW(0.1, 0.05)),
        ({"name": "adam", "momentum": 0.8}, lambda: keras.optimizers.Adam(0.1, 0.8)),
        ({"name": "sgd"}, lambda: keras.optimizers.SGD(0.1, 0.9)),
        ({"name": "sgd", "momentum": 0}, lambda: keras.optimizers.SGD(0.1)),
    ],
)
def test_weights_and_state_equal_those_of_keras(settings, make):
    ours, theirs = weights(), [keras.Variable(each.numpy()) for each in weights()]
    optimizer, reference = Optimizer(config.Optimizer(**settings), ours, "float32"), make()
    reference.exclude_from_weight_decay([theirs[1]])
    for step in range(5):
        gradients = [tf.random.stateless_normal(shape, (1, step)) for shape in SHAPES]
        optimizer.apply(gradients, tf.constant(0.1))
        reference.apply(gradients, theirs)
    for one, other in zip(ours + optimizer.state, theirs + reference.variables, strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), rtol=1e-4, atol=1e-5)


def test_adamw_takes_a_few_operations_for_a_weight():
    def operations(copies):
        many = [each for _ in range(copies) for each in weights()]
        optimizer = Optimizer(config.Optimizer(), many, "float32")
        graph = (
            tf.function(optimizer.apply)
            .get_concrete_function(list(map(tf.identity, many)), 0.1)
            .graph
        )
        return sum(op.type not in ("Const", "Placeholder", "NoOp") for op in graph.get_operations())

    assert operations(2) - operations(1) <= 3 * len(SHAPES)
