"""Run an exported model. Each format imports only its own runtime."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from trainers.errors import InputError
from trainers.strokes.encode import Inputs
from trainers.strokes.settings import Encoding

Forward = Callable[[Inputs], np.ndarray]  # from float32 inputs to logits


def needed(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This format needs {module.partition('.')[0]}. Install Sketchray's `export` extra."
        ) from error


def from_keras(model: Any, encoding: Encoding) -> Forward:
    import tensorflow as tf

    signature = [tf.TensorSpec((None, *view.shape)) for view in encoding.views]
    forward = tf.function(
        lambda *views: model(views if len(views) > 1 else views[0], training=False),
        signature,
        autograph=False,
    )
    return lambda inputs: forward(*_views(inputs)).numpy()


def from_keras_file(path: Path, encoding: Encoding) -> Forward:
    import keras

    return from_keras(keras.saving.load_model(path, compile=False), encoding)


def from_saved_model(path: Path, _: Encoding) -> Forward:
    import tensorflow as tf

    model = tf.saved_model.load(path)
    return lambda inputs: model.serve(list(inputs) if isinstance(inputs, tuple) else inputs).numpy()


def from_litert(path: Path, _: Encoding) -> Forward:
    interpreter = needed("ai_edge_litert.interpreter").Interpreter(model_path=str(path))
    run = interpreter.get_signature_runner(next(iter(interpreter.get_signature_list())))
    ranks = {len(details["shape"]): name for name, details in run.get_input_details().items()}
    return lambda inputs: next(iter(run(**{ranks[v.ndim]: v for v in _views(inputs)}).values()))


def from_onnx(path: Path, _: Encoding) -> Forward:
    session = needed("onnxruntime").InferenceSession(path, providers=["CPUExecutionProvider"])
    ranks = {len(given.shape): given.name for given in session.get_inputs()}
    return lambda inputs: session.run(None, {ranks[v.ndim]: v for v in _views(inputs)})[0]


LOADERS = {
    "keras": from_keras_file,
    "saved-model": from_saved_model,
    "litert": from_litert,
    "onnx": from_onnx,
}


def _views(inputs: Inputs) -> tuple[np.ndarray, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)
