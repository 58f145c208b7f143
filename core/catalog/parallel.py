"""Running requests concurrently."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def map_concurrently[T, R](function: Callable[[T], R], values: Sequence[T], thread_count: int) -> Iterator[R]:
    """Yield the results in order, and raise the first error as soon as it occurs.

    The threads are daemons. ThreadPoolExecutor joins its threads at exit, so a stalled request would delay
    Ctrl-C by its timeout and retries.
    """
    pending: queue.Queue[tuple[int, T]] = queue.Queue()
    completed: queue.Queue[tuple[int, Any, BaseException | None]] = queue.Queue()
    for task in enumerate(values):
        pending.put(task)
    pending.shutdown()

    def run_tasks() -> None:
        while True:
            try:
                index, value = pending.get()
            except queue.ShutDown:
                return
            try:
                completed.put((index, function(value), None))
            except BaseException as error:
                completed.put((index, None, error))
                return

    results: dict[int, R] = {}
    try:
        for _ in range(min(thread_count, len(values))):
            threading.Thread(target=run_tasks, daemon=True).start()
        for next_index in range(len(values)):
            while next_index not in results:
                index, result, error = completed.get()
                results[index] = result
                if error:
                    raise error
            yield results.pop(next_index)
    finally:
        pending.shutdown(immediate=True)
