"""Runs many tasks side by side, without pytest. No torch."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import TypeVar

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.isolation.patience import Abandoned, check_patience, until

Task = TypeVar("Task")
Answer = TypeVar("Answer")
Worker = TypeVar("Worker")


def as_they_come(
    tasks: Iterable[Task],
    new_worker: Callable[[], Worker],
    work: Callable[[Worker, Task], Iterable[Answer]],
    workers: int,
) -> Generator[Answer, None, None]:
    """Each answer as soon as there is one. The threads only wait for child processes, and end when this is closed."""
    answers: queue.SimpleQueue[tuple[Answer] | Exception | None] = queue.SimpleQueue()
    waiting, dealing, ended = iter(tasks), threading.Lock(), threading.Event()

    def next_task() -> Task | None:
        check_patience()
        with dealing:
            return next(waiting, None)

    def serve() -> None:
        try:
            with contextlib.suppress(Abandoned), until(ended.is_set):
                worker = new_worker()
                for task in iter(next_task, None):
                    for answer in work(worker, task):
                        answers.put((answer,))
        except Exception as error:
            answers.put(error)
        answers.put(None)

    threads = [threading.Thread(target=serve, daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            for answer in iter(answers.get, None):
                if isinstance(answer, Exception):
                    raise answer
                yield from answer
    finally:
        ended.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def from_engines(
    launcher: Launcher,
    timeout: float,
    workers: int,
    tasks: Sequence[Task],
    work: Callable[[Engine, Task], Iterable[Answer]],
) -> Generator[Answer, None, None]:
    return as_they_come(tasks, lambda: Engine(ForkingRunner(launcher), timeout), work, min(workers, len(tasks)))


def in_parallel(
    launcher: Launcher, timeout: float, workers: int, tasks: Sequence[Task], work: Callable[[Engine, Task], Answer]
) -> list[Answer]:
    """One answer for each task, in their order."""
    numbered = [*enumerate(tasks)]
    answers = dict(from_engines(launcher, timeout, workers, numbered, lambda it, task: [(task[0], work(it, task[1]))]))
    return [answers[number] for number, _ in numbered]
