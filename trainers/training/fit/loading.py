"""What a worker needs of a `fit`, loaded from the run and its data folder."""

import math
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import keras
import tensorflow as tf

from trainers.config import FitConfig
from trainers.data.fit_data import FitData, FitManifest, fit_manifest, read_pickle
from trainers.errors import RunFailed
from trainers.models import portable
from trainers.runs.checkpoints import TrainState
from trainers.runs.run import Run
from trainers.training.callbacks import load_callbacks
from trainers.training.fit.pickling import Inventory, KerasPickler, KerasUnpickler
from trainers.training.fit.process_settings import apply_settings
from trainers.training.fit.program import (
    PORTABLE_FILE,
    PROGRAM_FILE,
    Program,
    build_variables,
    dump_program,
)
from trainers.training.fit.sources import ArraySource, Order, read_batch
from trainers.training.fit.trial import Trial, build_model, data_for
from trainers.training.replicas import Replicas
from trainers.training.variables import assign, in_shapes_of
from trainers.user_code import Loaded


@dataclass
class LoadedFit:
    programs: list[Program]  # one for each of this worker's replicas
    data: FitData
    manifest: FitManifest
    extra_variables: list[tf.Variable]  # that only the callbacks or the data hold
    classes: dict[str, type]  # the user's, by name


def load_fit(run: Run, config: FitConfig, replicas: Replicas) -> LoadedFit:
    """All ranks must call this."""
    manifest = fit_manifest(run.dataset)
    if not manifest:
        raise RunFailed(f"A worker finds no data at {run.dataset}.", code="not_shared")
    apply_settings(manifest.settings)
    pickled, arrays = read_pickle(run.dataset, manifest, run.name, replicas.barrier)
    if manifest.version == 1:
        return _load_version_1(
            run, config, replicas, manifest, pickle.loads(pickled, buffers=arrays)
        )
    if manifest.builds_model:
        data, inventory = KerasUnpickler(pickled, arrays).load_part()
        data = data_for(Trial(run.name, dict(config.params)), data, manifest)
        programs = _build_programs(run, config, replicas, data, manifest.tuned)
        return LoadedFit(programs, data, manifest, inventory.variables, inventory.classes)

    # The first replica is loaded together with the callbacks and the data, which may refer to it.
    program_part = (run.dataset / PROGRAM_FILE).read()
    first = KerasUnpickler(program_part + pickled, arrays)
    programs = replicas.on_each(
        lambda index: Program.load(KerasUnpickler(program_part) if index else first)
    )
    with tf.device(replicas.devices[0] or None):
        data, everything = first.load_part()
    if replicas.is_chief and not (run.code / PROGRAM_FILE).is_file():
        (run.code / PROGRAM_FILE).write(program_part)  # The data folder goes when the run finishes.
    return LoadedFit(programs, data, manifest, _extra(everything, programs[0]), everything.classes)


def _extra(everything: Inventory, program: Program) -> list[tf.Variable]:
    return everything.variables[len(program.inventory.variables) :]


def _build_programs(
    run: Run, config: FitConfig, replicas: Replicas, data: FitData, tuned: Sequence[str] = ()
) -> list[Program]:
    """Rank 0 builds the model once in a run, and all replicas load copies of it."""
    file = run.code / PROGRAM_FILE
    if replicas.is_chief and not file.is_file():
        keras.utils.set_random_seed(config.seed)
        with tf.device(replicas.host):
            model = build_model(data.build, config.params, tuned)
            build_variables(model, data.example, data.validation_example)
            file.write(dump_program(KerasPickler(), model, config.seed))
    replicas.barrier()
    part = file.read()
    return replicas.on_each(lambda _: Program.load(KerasUnpickler(part)))


def save_model(run: Run, model: keras.Model) -> bytes:
    """Return the model as a .keras file, and store the user's classes that loading it needs."""
    with portable.made_portable(model) as saved:
        if not (run.code / PORTABLE_FILE).is_file():
            classes = portable.PortableModel(b"", saved.custom_objects)
            (run.code / PORTABLE_FILE).write(cloudpickle.dumps(Loaded(classes, {})))
        return saved.data


def _load_version_1(
    run: Run, config: FitConfig, replicas: Replicas, manifest: FitManifest, data: FitData
) -> LoadedFit:
    """That format has the model as a .keras file, the callbacks apart, and no example batch."""
    batch_size = manifest.batch_size or config.batch_size

    def example(source: Any, class_weight: Any = None) -> Any:
        if isinstance(source, keras.utils.PyDataset):
            return read_batch(source, 0, class_weight)
        return source and ArraySource(source, batch_size, Order()).example()

    data = data._replace(
        build=pickle.loads((run.code / PORTABLE_FILE).read()).target.load,
        example=example(data.training, data.class_weight),
        validation_example=example(data.validation),
        validation_batch_size=data.validation_batch_size or batch_size,
    )
    programs = _build_programs(run, config, replicas, data)
    callbacks = load_callbacks((run.code / "callbacks.pkl").uri, programs[0].model)
    return LoadedFit(programs, data._replace(callbacks=callbacks), manifest, [], {})


def migrate_checkpoint(fit: LoadedFit, config: FitConfig, state: TrainState, sums: Any) -> None:
    """Take up a checkpoint of release 0.1.0, which has no epoch, and the metrics as `sums`.

    Those are the loss, the number of steps, and then the value of each variable of each metric.
    A step then took one of a PyDataset's batches for each replica.
    """
    batches_in_a_step = config.batch_size // (fit.manifest.batch_size or config.batch_size)
    steps_per_epoch = math.ceil(fit.manifest.samples / config.batch_size)
    if fit.data.steps_per_epoch and not fit.manifest.batch_size:
        steps_per_epoch = fit.data.steps_per_epoch
    state.epoch = fit.data.initial_epoch + (state.step - state.epoch_step) // steps_per_epoch
    state.epoch_step *= batches_in_a_step
    for program in fit.programs if sums is not None else ():
        variables = [v.value for metric in program.model.metrics for v in metric.variables]
        assign(variables, in_shapes_of(variables, sums[2:]))
        assign(variables[:2], sums[:2] * config.batch_size)  # the loss's total and count
