"""Make each batch once, in one process, and send every worker its rows over a socket.

A `tf.data.Dataset` or a generator is read where `fit` was called, since it may hold anything. A
`PyDataset` is read by the workers in turn. Either way, a connection carries one epoch's batches.
"""

import secrets
import socket
import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from typing import Any, Literal, NamedTuple

from trainers.data.fit_data import FeedAddress
from trainers.errors import RunFailed, one_line
from trainers.training.fit.batches import HostBatch, Portion

Split = Literal["training", "validation"]


class EpochRequest(NamedTuple):
    """What all the workers of an attempt ask for together."""

    run: str
    attempt: int
    workers: int
    split: Split
    epoch: int
    skip: int  # batches that were trained on before a restart


class _Client(NamedTuple):
    connection: Connection
    portion: Portion
    state: bytes | None


class BatchServer:
    """Listens until it is closed. Only a holder of the key in its `address` is served."""

    def __init__(
        self,
        host: str,
        batches: Callable[[EpochRequest, bytes | None], Iterable[Any]],
    ) -> None:
        """`batches` also gets the training state, if rank 0 sent it."""
        key = secrets.token_hex(32)
        self._listener = Listener((host, 0), backlog=128, authkey=key.encode())
        self.address = FeedAddress(host=host, port=int(self._listener.address[1]), key=key)
        self.error: Exception | None = None  # that making a batch has raised
        self._batches = batches
        self._is_closed = False
        threading.Thread(target=self._accept, name="batch server", daemon=True).start()

    def close(self) -> None:
        self._is_closed = True
        with suppress(OSError):  # A connection wakes the thread that waits for one.
            socket.create_connection((self.address.host, self.address.port)).close()

    def _accept(self) -> None:
        waiting: dict[EpochRequest, list[_Client]] = defaultdict(list)
        with self._listener:
            while not self._is_closed:
                with suppress(AuthenticationError, EOFError, OSError):
                    connection = self._listener.accept()
                    request, portion, state = connection.recv()
                    waiting[request].append(_Client(connection, portion, state))
                    if len(waiting[request]) == request.workers:
                        arguments = (request, waiting.pop(request))
                        threading.Thread(target=self._serve, args=arguments, daemon=True).start()

    def _serve(self, request: EpochRequest, clients: list[_Client]) -> None:
        """Send the batches, and then None, or the text of an error. A worker may hang up sooner."""
        state = next(filter(None, (client.state for client in clients)), None)
        with ExitStack() as stack:
            for client in clients:
                stack.callback(client.connection.close)
            last_message = None
            try:
                for batch in self._batches(request, state):
                    if not _send(clients, [client.portion.cut(batch) for client in clients]):
                        return
            except Exception as error:
                self.error = error
                last_message = f"{type(error).__name__}: {one_line(error)}"
            _send(clients, [last_message] * len(clients))


def _send(clients: list[_Client], messages: list[Any]) -> bool:
    """Returns whether all are still there."""
    try:
        for client, message in zip(clients, messages, strict=True):
            client.connection.send(message)
    except OSError:
        return False
    return True


def receive(
    address: FeedAddress, request: EpochRequest, portion: Portion, state: bytes | None = None
) -> Generator[HostBatch, None, None]:
    """Connect now, and return this worker's rows of each batch as they come."""
    connection = Client((address.host, address.port), authkey=address.key.encode())
    connection.send((request, portion, state))

    def batches() -> Generator[HostBatch, None, None]:
        with closing(connection):
            while isinstance(message := connection.recv(), HostBatch):
                yield message
        if message is not None:
            raise DataFailed(f"Making a batch failed: {message}")

    return batches()


class DataFailed(RunFailed):
    """The user's data raised an error in the process that reads it, which has the error itself."""
