"""Run a program by Keras's own `fit` and by ours, on real workers but without Ray."""

import uuid
import warnings
from types import SimpleNamespace

import keras
import numpy as np

from app.api.staging import StagedFit
from app.config.build import build_fit_config
from app.runs.inputs import RunInputs
from trainers.data.fit_data import fit_manifest
from trainers.runs.printed import PrintedReader
from trainers.runs.run import Run
from trainers.storage import default_storage
from trainers.training.fit.arguments import FitArguments
from trainers.training.fit.user_errors import saved_error


def fit_on(
    members,
    model,
    *args,
    interrupt=None,
    set=(),
    storage=None,
    layout=None,
    slow_link=False,
    **keywords,
):
    """As `sketchray.fit`. `interrupt` has the options of a first attempt that ends early."""
    history = keras.callbacks.History()
    arguments = FitArguments(*args, **{"verbose": 0} | keywords)
    staged = StagedFit(model, arguments, {}, history)
    storage = storage or default_storage()
    run = Run.named(storage, uuid.uuid4().hex)
    printed = PrintedReader(run)
    with staged.stored(storage) as folder:
        config = build_fit_config(staged.recipe, list(set))
        RunInputs(folder, fit_manifest(folder).id, 0, "").create(run, config)
        if interrupt:
            members.train(run, layout=layout, **interrupt)
        ranks = members.train(run, layout=layout, slow_link=slow_link)
    if error := staged.data_error or saved_error(run.last_attempt(), staged.inventory.classes):
        raise error
    if "failed" not in ranks[0]:
        assert all(rank["weights"] == ranks[0]["weights"] for rank in ranks)
        staged.take_back(run.callback_states.read())
    return SimpleNamespace(history=history, run=run, printed=printed.read(), **ranks[0])


def sharing_note(result):
    (note,) = (each for each in result.notes if "share each step" in each)
    return note


def is_shared(result):
    """Whether the run says that no part of the step took the whole batch."""
    return "whole batch" not in sharing_note(result)


def all_variables(model):
    """The model's weights, and the state of each optimizer that it holds."""
    optimizers = [each for each in vars(model).values() if isinstance(each, keras.Optimizer)]
    return [*model.weights, *(v for optimizer in optimizers for v in optimizer.variables)]


def by_keras(program):
    """Returns the model that Keras's own `fit` has trained, and its history."""
    model, args, keywords = program()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return model, model.fit(*args, verbose=0, **keywords)


def compare(members, program, rtol=1e-3, atol=2e-5, reference=None, **options):
    """`program` returns a model, and the arguments and keywords for `fit`. Returns our result.

    `reference` is what `by_keras` has returned for it, where several comparisons share that.
    """
    theirs, expected = reference or by_keras(program)
    ours, args, keywords = program()
    result = fit_on(members, ours, *args, **keywords, **options)
    assert not hasattr(result, "failed"), result.failed

    assert result.history.epoch == expected.epoch
    assert result.history.history.keys() == expected.history.keys()
    for name, values in expected.history.items():
        found = result.history.history[name]
        np.testing.assert_allclose(found, values, rtol=rtol, atol=atol, err_msg=name)
    for one, other in zip(all_variables(ours), all_variables(theirs), strict=True):
        np.testing.assert_allclose(one.numpy(), other.numpy(), rtol, atol, err_msg=one.path)
    result.model = ours
    return result
