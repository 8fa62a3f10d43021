"""Deals the batches of a hunt to its workers. No torch."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Generator, Iterator

from compile_suite.hunting.hunter import Batch, Checked, Hunter
from compile_suite.hunting.programs import BATCH
from compile_suite.isolation.patience import Abandoned, until


def index_ranges(start: int, stop: int, shard: tuple[int, int]) -> Iterator[range]:
    """The same index always has the same neighbours, and falls to the same shard."""
    batches = range(start // BATCH, -(-stop // BATCH))
    mine = batches[(shard[0] - 1 - batches.start) % shard[1] :: shard[1]]
    return (range(max(start, batch * BATCH), min(stop, (batch + 1) * BATCH)) for batch in mine)


def hunt(batches: Iterator[Batch], new_hunter: Callable[[], Hunter], workers: int) -> Generator[Checked, None, None]:
    """Results as they come. The threads only wait for child processes, and end when this generator is closed."""
    answers: queue.SimpleQueue[Checked | Exception | None] = queue.SimpleQueue()
    dealing, ended = threading.Lock(), threading.Event()

    def next_batch() -> Batch | None:
        with dealing:
            return next(batches, None)

    def work() -> None:
        try:
            with until(ended.is_set):
                hunter = new_hunter()
                for batch in iter(next_batch, None):
                    for checked in hunter.check(batch):
                        answers.put(checked)
        except Abandoned:
            pass
        except Exception as error:
            answers.put(error)
        answers.put(None)

    threads = [threading.Thread(target=work, daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            for answer in iter(answers.get, None):
                if isinstance(answer, Exception):
                    raise answer
                yield answer
    finally:
        ended.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
