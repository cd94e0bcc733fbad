"""Work ahead on threads, and hand the results over in order."""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(
    make: Callable[[int], T], indices: Iterable[int], threads: int
) -> Generator[T, None, None]:
    with ThreadPoolExecutor(threads, thread_name_prefix="input") as pool:
        pending: deque[Future[T]] = deque()
        for index in indices:
            pending.append(pool.submit(make, index))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def streamed_ahead(streams: Iterable[Iterator[T]], threads: int, items: int) -> Iterator[T]:
    """The streams' items. Each thread is at most so many `items` ahead, and starts at this call."""
    pool, streams = ThreadPoolExecutor(threads, thread_name_prefix="input"), iter(streams)

    def some_of(stream: Iterator[T]) -> tuple[Iterator[T], Future[list[T]]]:
        return stream, pool.submit(list, itertools.islice(stream, items))

    def drain() -> Iterator[T]:
        try:
            while pending:
                stream, future = pending.popleft()
                if len(some := future.result()) == items:
                    pending.appendleft(some_of(stream))
                else:
                    pending.extend(map(some_of, itertools.islice(streams, 1)))
                yield from some
        finally:
            pool.shutdown(cancel_futures=True)

    pending = deque(map(some_of, itertools.islice(streams, threads + 1)))
    return drain()
