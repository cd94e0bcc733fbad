"""Put a `fit` into storage for the workers, feed them its streams, and take its results back."""

import pickle
import random
import secrets
import socket
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import keras
import tensorflow as tf

from trainers.data.fit_data import FEED_ADDRESS, FitManifest, write_feed_address, write_fit_data
from trainers.errors import InputError
from trainers.storage import Location
from trainers.training.callback_state import apply_changes
from trainers.training.fit.arguments import (
    FitArguments,
    check_arguments,
    check_steps_per_execution,
)
from trainers.training.fit.batch_server import BatchServer, EpochRequest
from trainers.training.fit.description import describe_arguments
from trainers.training.fit.outline import array_checksum, keeping_the_outline, outline_of
from trainers.training.fit.pickling import KerasPickler
from trainers.training.fit.process_settings import current_settings, has_tf_seed
from trainers.training.fit.program import PROGRAM_FILE, build_variables, dump_program
from trainers.training.progress import EpochProgress
from trainers.training.variables import assign

from ..cluster.address import Address
from ..data.cache import pinned
from ..requests.settings import settings_from
from .pickling import sending

LARGE_BYTES = 1 << 20  # Such an array gets a file of its own.


class StagedFit:
    """A checked and pickled `fit`. Nothing is stored until `stored` is entered."""

    def __init__(
        self,
        model: keras.Model | Callable[..., keras.Model],
        arguments: FitArguments,
        options: dict[str, Any],
        history: keras.callbacks.History | None = None,
        make_callbacks: Callable[..., Any] | None = None,
    ) -> None:
        """For a sweep, `model` is the function that builds one. Raises InputError."""
        self.tuned: list[str] = []  # the arguments of `fit` that a sweep's space has
        self._address = Address.resolve(options.get("address"))
        self._builds_model = not isinstance(model, keras.Model) and options.get("space") is not None
        self._checked = checked = check_arguments(arguments, history)
        self._arguments = describe_arguments(arguments)
        self._check_streams()
        _check_settings(options.get("set"))
        self.data_error: Exception | None = None  # that reading a stream has raised
        self._model: keras.Model = model
        data = checked.data
        if self._builds_model:
            data = data._replace(build=model, make_callbacks=make_callbacks)
        else:
            build_variables(model, data.example, data.validation_example)
            check_steps_per_execution(model, data)
            for callback in data.callbacks:  # It may still hold the model of an earlier fit.
                keras.callbacks.Callback.set_model(callback, model)

        # keras.utils.set_random_seed seeds Python's generator. Without it, each call differs.
        seed = random.getrandbits(32) if options.get("seed") is None else options["seed"]
        self.recipe: dict[str, Any] = {
            "kind": "fit",
            "batch_size": checked.batch_size,
            "budget": {"epochs": arguments.epochs - arguments.initial_epoch},
            "seed": seed,
            "xla": _xla_setting(model),
        }
        self._arrays: list[memoryview] = []
        self._program: bytes | None = None
        self._is_in_data = False  # The model must load without the data, so its arrays stay in it.
        pickler = KerasPickler(self._keep_in_band)
        if not self._builds_model:
            with sending("The model"):
                self._program = dump_program(pickler, model, seed)
        with sending("A callback or the data"):
            self._is_in_data = True
            self._pickled = pickler.dump_part(data)
        self.inventory = pickler.inventory

    def fingerprint(self) -> str:
        """Return what a second call must have in common with the first, to go on with its run."""
        data = self._checked.data
        shapes = [tuple(variable.shape) for variable in self.inventory.variables]
        sizes = (shapes, self._checked.batch_size, self._checked.samples)
        checksum = zlib.crc32(repr((sizes, self._arguments, outline_of(self._model))).encode())
        for array in tf.nest.flatten(data.training if isinstance(data.training, tuple) else ()):
            checksum = array_checksum(array, checksum)
        return f"{checksum:08x}"

    @contextmanager
    def stored(self, storage: Location) -> Iterator[Location]:
        """Write it to a new folder. Within the block `clean` spares it, and streams are served."""
        folder = storage / f"datasets/{secrets.token_hex(12)}"
        checked = self._checked
        manifest = FitManifest(
            id=self.fingerprint() + secrets.token_hex(12),
            samples=checked.samples,
            batch_size=checked.batch_size if checked.has_own_batches else None,
            arrays=len(self._arrays),
            builds_model=self._builds_model,
            is_streamed=bool(checked.streams),
            arguments=self._arguments,
            tuned=self.tuned,
            settings=current_settings(),
            has_tf_seed=self._builds_model or has_tf_seed(),
        )
        with pinned(folder):
            if self._program:
                (folder / PROGRAM_FILE).write(self._program)
            write_fit_data(folder, self._pickled, self._arrays, manifest)
            with self.serving(folder):
                yield folder

    @contextmanager
    def serving(self, folder: Location) -> Iterator[None]:
        """Within the block, the workers that read `folder` get the batches of its streams."""
        if not self._checked.streams:
            yield
            return
        with closing(BatchServer(_reachable_host(self._address), self._read_epoch)) as server:
            write_feed_address(folder, server.address)
            try:
                yield
            finally:
                self.data_error = server.error
                (folder / FEED_ADDRESS).delete()

    def take_back(self, state: bytes) -> None:
        """Give the user's model, optimizers and callbacks the state that rank 0's copies had."""
        progress = EpochProgress.from_bytes(state)
        with keeping_the_outline(self.inventory.optimizers):
            assign(self.inventory.variables, progress.variables or [])
        callbacks = self._checked.data.callbacks
        apply_changes(callbacks, progress.callbacks or {}, self.inventory.classes)

    def _read_epoch(self, request: EpochRequest, state: bytes | None) -> Iterator[Any]:
        if state:
            self.take_back(state)
        return self._checked.streams[request.split].epoch(request)

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        is_large = self._is_in_data and buffer.raw().nbytes >= LARGE_BYTES
        if is_large:
            self._arrays.append(buffer.raw())
        return not is_large

    def _check_streams(self) -> None:
        streams = self._checked.streams.values()
        if streams and self._address.is_jobs_api:
            raise InputError(
                "A tf.data.Dataset or a generator is read in this process, which the workers of a "
                "job can't reach. Pass arrays or a PyDataset, or call this on the cluster's head "
                'with address="auto".',
                code="not_distributable",
            )
        if self._builds_model and not all(stream.can_restart for stream in streams):
            raise InputError(
                "A generator can be read only once, and each trial needs all of it. Wrap it in "
                "tf.data.Dataset.from_generator."
            )


def _check_settings(given: Any) -> None:
    """Keras's arguments decide these, and the workers follow the arguments."""
    for key in settings_from(given):
        if key.partition(".")[0] in ("batch_size", "budget", "params"):
            raise InputError(
                f"`fit` has no use for {key!r}. Use its own arguments.", code="unknown_key"
            )


def _xla_setting(model: Any) -> bool | str:
    """Keras turns `jit_compile` on where it sees a GPU, unless ops must be deterministic.

    If it saw none, the workers decide.
    """
    if isinstance(model, keras.Model) and model.jit_compile:
        return True
    has_decided = isinstance(model, keras.Model) and tf.config.list_physical_devices("GPU")
    return False if has_decided or current_settings()["determinism"] else "auto"


def _reachable_host(address: Address) -> str:
    """Return this machine's address as the cluster's workers know it."""
    if address.is_this_machine:
        return "127.0.0.1"
    head = address.text.rpartition(":")[0] or socket.gethostname()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((head, 9))  # It sends nothing, and only has the kernel choose a route.
        return probe.getsockname()[0]
