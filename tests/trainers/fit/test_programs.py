"""Whole programs on two workers, against Keras's own `fit`."""

import pytest

from tests.trainers.fit import example_programs, small_programs
from tests.trainers.fit.against_keras import compare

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


@pytest.mark.parametrize("name", SMALL)
def test_a_small_program(pair, storage, name):
    result = compare(pair, getattr(small_programs, name))
    assert result.separable == (name in SEPARABLE)


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_program_in_the_shape_of_an_example(pair, storage, name):
    result = compare(pair, getattr(example_programs, name))
    assert result.separable == (name in SEPARABLE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["augmented_convnet", "gan"])
def test_two_replicas_in_one_worker(solo, storage, name):
    compare(solo, getattr(example_programs, name), layout="replicas")
