"""The one scheduler: it runs tasks side by side, under the caller's deadline, until it is closed. No torch."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from contextvars import copy_context
from typing import TypeVar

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
    answers: queue.SimpleQueue[tuple[Answer] | BaseException | None] = queue.SimpleQueue()
    waiting, dealing, ended = iter(tasks), threading.Lock(), threading.Event()

    def next_task() -> Task | None:
        check_patience()
        with dealing:
            return next(waiting, None)

    def serve() -> None:
        try:
            with until(ended.is_set):
                worker = new_worker()
                for task in iter(next_task, None):
                    for answer in work(worker, task):
                        answers.put((answer,))
        except (Exception, Abandoned) as error:
            answers.put(error)
        answers.put(None)

    threads = [threading.Thread(target=copy_context().run, args=(serve,), daemon=True) for _ in range(workers)]
    try:
        for thread in threads:
            thread.start()
        for _ in threads:
            for answer in iter(answers.get, None):
                if isinstance(answer, BaseException):
                    raise answer
                yield from answer
    finally:
        ended.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


def in_turn(jobs: Iterable[Callable[[], Answer]], workers: int) -> Generator[Answer, None, None]:
    """One answer for each job, in their order. Later ones run meanwhile."""
    early: dict[int, Answer] = {}
    turn = 0
    with contextlib.closing(as_they_come(enumerate(jobs), object, lambda _, it: [(it[0], it[1]())], workers)) as done:
        for number, answer in done:
            early[number] = answer
            while turn in early:
                yield early.pop(turn)
                turn += 1
