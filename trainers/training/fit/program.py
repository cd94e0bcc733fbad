"""The user's model as the workers get it: built, pickled with its inventory, and loaded again."""

import pickle
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import global_state

from trainers.errors import InputError
from trainers.models import portable
from trainers.runs.run import Run
from trainers.training.batch_norm import batch_norm_layers
from trainers.training.fit.batches import dtype_of
from trainers.training.fit.pickling import Inventory, KerasPickler, KerasUnpickler, is_this_keras
from trainers.training.progress import EpochProgress
from trainers.training.variables import ReplicaVariables, assign, tf_variables
from trainers.user_code import Loaded

SEED_GENERATOR = "global_seed_generator"  # Keras's own, for random ops that are given no seed
STEP_METHODS = ("train_step", "test_step", "compute_loss", "compute_metrics", "get_metrics_result")
PROGRAM_FILE = "program.pkl"
PORTABLE_FILE = "model.pkl"  # the user's classes, with which any Keras can load model.keras


@dataclass
class Program:
    model: keras.Model
    seed_generator: keras.random.SeedGenerator
    inventory: Inventory

    @classmethod
    def load(cls, unpickler: KerasUnpickler) -> "Program":
        (model, seed_generator), inventory = unpickler.load_part()
        return cls(model, seed_generator, inventory)

    def variables(self) -> ReplicaVariables:
        model = tf_variables(self.model.weights)
        # A loss scale's wrapper also lists the variables of the optimizer within it.
        inner = (o for o in self.inventory.optimizers if not hasattr(o, "inner_optimizer"))
        optimizer = tf_variables([variable for each in inner for variable in each.variables])
        listed = set(map(id, model + optimizer))
        norms = batch_norm_layers(self.model)
        return ReplicaVariables(
            model=model,
            optimizer=optimizer,
            other=[each for each in self.inventory.variables if id(each) not in listed],
            trainable=tf_variables(self.model.trainable_weights),
            statistics=tf_variables([v for norm in norms for v in norm.non_trainable_weights]),
        )


def dump_program(pickler: KerasPickler, model: keras.Model, seed: int) -> bytes:
    """Return the part that `Program.load` reads."""
    generator = global_state.get_global_attribute(SEED_GENERATOR)
    return pickler.dump_part((model, generator or keras.random.SeedGenerator(seed)))


def has_own_step(model: keras.Model) -> bool:
    methods = (getattr(getattr(model, name), "__func__", None) for name in STEP_METHODS)
    return list(methods) != [getattr(keras.Model, name) for name in STEP_METHODS]


def build_variables(model: keras.Model, example: Any, validation_example: Any = None) -> None:
    """Make the variables that Keras would make in its first step, and train nothing.

    Then the workers' copies have the same ones as the user's model. It also finds most mistakes.
    """
    if keras.backend.backend() != "tensorflow":
        raise InputError("The workers run Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
    if not isinstance(model, keras.Model) or not model.compiled:
        raise InputError("fit takes a Keras 3 model that is compiled.", code="bad_model")
    if model.run_eagerly:
        raise InputError(
            "The workers' step is a graph. Compile the model without run_eagerly.",
            code="not_distributable",
        )

    is_built = model.built and model.optimizer is not None and model.optimizer.built
    trackers = (model._compile_loss, model._compile_metrics)
    if has_own_step(model) or not (is_built and all(each.built for each in trackers if each)):
        _trace(model.train_step, example)
    if has_own_step(model) and validation_example is not None:
        _trace(model.test_step, validation_example)
    if not model.trainable_weights:
        raise InputError("The model has no trainable weights.", code="bad_model")


def _trace(step: Any, example: Any) -> None:
    specs = tf.nest.map_structure(_spec_of, example)
    tf.function(lambda data: step(data), autograph=False).get_concrete_function(specs)


def _spec_of(array: Any) -> tf.TensorSpec | None:
    if array is None:
        return None
    return tf.TensorSpec(array.shape, dtype_of(array))


def trained_model(run: Run) -> keras.Model:
    """Return the model that a `fit` ended with. This runs the user's code."""
    run.model_card()
    file = run.code / PROGRAM_FILE
    # Another Keras, and a fit of release 0.1.0, go by the saved model and the user's classes.
    if not (file.is_file() and is_this_keras(pickle.loads(file.read()))):
        loaded: Loaded = pickle.loads((run.code / PORTABLE_FILE).read())
        objects = loaded.target.custom_objects
        return portable.load_bytes(run.read_model(), objects, compile=False, safe_mode=False)
    program = Program.load(KerasUnpickler(file.read()))
    values = EpochProgress.from_bytes(run.callback_states.read()).variables or []
    assign(program.inventory.variables, values[: len(program.inventory.variables)])
    return program.model
