"""Start a model from the weights of one that knows other classes."""

from collections.abc import Sequence

import keras
import numpy as np

from trainers.errors import RunFailed


def inherit(
    model: keras.Model, classes: Sequence[str], parent: keras.Model, parent_classes: Sequence[str]
) -> None:
    """Copy every weight. In the output layer, classes that the parent lacks keep their new ones."""
    if len(model.weights) != len(parent.weights):
        raise _different()
    known = {name: number for number, name in enumerate(parent_classes)}
    ours = [number for number, name in enumerate(classes) if name in known]
    theirs = [known[classes[number]] for number in ours]
    # The last weight with several axes is the output layer's kernel.
    kernel = next((v for v in reversed(model.weights) if len(v.shape) > 1), model.weights[-1])
    output_layer = kernel.path.rpartition("/")[0]

    for variable, old in zip(model.weights, parent.get_weights(), strict=True):
        new = np.array(variable.numpy())
        by_class = new.shape[-1:] == (len(classes),) and old.shape == (*new.shape[:-1], len(known))
        is_in_output_layer = variable.path.startswith(f"{output_layer}/")
        if by_class and (is_in_output_layer or new.shape != old.shape):
            new[..., ours] = old[..., theirs]
        elif new.shape == old.shape:
            new = old
        else:
            raise _different()
        variable.assign(new)


def _different() -> RunFailed:
    return RunFailed(
        "The model differs from that of init_from in more than its classes. Leave `model`, "
        "`model_options` and `encoding` unset, and they are taken from that run."
    )
