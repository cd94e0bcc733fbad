"""Whole programs on two workers, against Keras's own `fit`."""

import pytest

from tests.trainers.fit import example_programs, small_programs
from tests.trainers.fit.against_keras import by_keras, compare

SMALL = [
    *("dice", "padded_tokens", "averaged_weights", "callback_holds_a_variable", "mixed_columns"),
    *("layer_without_kwargs", "tf_data", "generator", "own_train_step", "stateful"),
]
EXAMPLES = [
    *("augmented_convnet", "segmentation", "distiller", "transformer", "tagger", "forecaster"),
    *("tabular", "dual_encoder", "vae", "gan"),
]
SEPARABLE = {"averaged_weights", "mixed_columns", "layer_without_kwargs", "tf_data", "generator"}
SEPARABLE |= {"augmented_convnet", "transformer", "forecaster"}
ON_TWO_REPLICAS_TOO = {"augmented_convnet", "gan"}


@pytest.mark.parametrize("name", SMALL)
def test_a_small_program(pair, storage, name):
    result = compare(pair, getattr(small_programs, name))
    assert result.separable == (name in SEPARABLE)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_program_in_the_shape_of_an_example(pair, solo, storage, name):
    program = getattr(example_programs, name)
    reference = by_keras(program)
    assert compare(pair, program, reference=reference).separable == (name in SEPARABLE)
    if name in ON_TWO_REPLICAS_TOO:
        compare(solo, program, reference=reference, layout="replicas")
