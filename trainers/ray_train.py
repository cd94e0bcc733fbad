"""Run a function on a group of workers under Ray Train's TensorflowTrainer."""

import functools
import gc
import importlib.util
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from trainers.runs.records import Plan, Process
from trainers.runs.run import Attempt
from trainers.storage import Location

# Read by Ray Train when a trainer starts. We watch for drained nodes ourselves.
TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "180",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
}


def run_on_workers(
    function: Callable[[], Any], plan: Plan, scratch: Location, accelerator_type: str | None = None
) -> Any:
    """Returns what rank 0 returned.

    Ray Train neither restarts nor checkpoints here. `scratch` is new each time, so nothing that
    Ray left half-written can block a run.
    """
    for name, value in TRAIN_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    from ray.data._internal.cluster_autoscaler import default_autoscaling_coordinator
    from ray.train import FailureConfig, RunConfig, ScalingConfig

    # Left to the controller, this actor would start after it and not beside it.
    default_autoscaling_coordinator.get_or_create_autoscaling_coordinator()
    filesystem, path = scratch.parent.arrow
    gpus = {"GPU": plan.gpus_per_worker} if plan.gpus_per_worker else {}
    trainer = _trainer_class()(
        lambda: function(),
        scaling_config=ScalingConfig(
            num_workers=plan.workers,
            use_gpu=bool(gpus),
            resources_per_worker={"CPU": plan.cpus_per_worker, **gpus},
            accelerator_type=accelerator_type,
        ),
        run_config=RunConfig(
            name=scratch.name,
            storage_path=path,
            storage_filesystem=filesystem,
            failure_config=FailureConfig(
                max_failures=0, controller_failure_limit=0, max_preemption_failures=0
            ),
        ),
    )
    return trainer.fit().return_value


@functools.cache
def _trainer_class() -> Any:
    """TensorflowTrainer, less the waits that each start of a worker group would pay."""
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import (
        PlacementGroupCleanerCallback,
    )
    from ray.train.v2.tensorflow.tensorflow_trainer import TensorflowTrainer

    _leave_tensorflow_to_the_workers()

    class Trainer(TensorflowTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            unused = [DatasetsCallback]  # It starts a process to deal out Ray datasets.
            if not ray._private.worker.get_dashboard_url():
                unused.append(PlacementGroupCleanerCallback)  # It would only time out, asking it.
            return [c for c in super()._create_default_callbacks() if type(c) not in unused]

    return Trainer


def _leave_tensorflow_to_the_workers() -> None:
    """The trainer needs one small module of a package whose `__init__` imports all of TensorFlow.

    So the driver loads that module alone, and the controller is sent its code.
    """
    name = "ray.train.tensorflow"
    spec = importlib.util.find_spec(name)
    assert spec
    package = sys.modules.setdefault(name, importlib.util.module_from_spec(spec))
    config = importlib.import_module(f"{name}.config")
    vars(package).update(TensorflowConfig=config.TensorflowConfig)
    ray.cloudpickle.register_pickle_by_value(config)


def train_worker(attempt: Attempt) -> None:
    with _never_collected():
        from trainers.training.worker import work

    work(attempt, ray.get_runtime_context().get_node_id())


def rehearsal_worker(attempts: Sequence[Attempt]) -> None:
    with _never_collected():
        from trainers.training.worker import rehearse

    rehearse(attempts)


@contextmanager
def _never_collected() -> Iterator[None]:
    """Importing TensorFlow makes so many objects that each full collection takes 0.3 s."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def on_node(node: str, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
    """Call a function on one node, even if all of its CPUs are taken."""
    task = ray.remote(
        num_cpus=0,
        max_retries=0,
        label_selector={"ray.io/node-id": node},
        scheduling_strategy="DEFAULT",  # and not within a Tune trial's placement group
    )(function)
    return task.remote(*arguments)


def kill(process: Process) -> None:
    """Ray ends a worker by asking it to, which a frozen one never hears."""
    if process.is_alive():
        os.kill(process.pid, signal.SIGKILL)
