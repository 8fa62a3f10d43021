"""Runs many programs side by side, without pytest. No torch."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner

Task = TypeVar("Task")
Answer = TypeVar("Answer")


def in_parallel(
    launcher: Launcher, timeout: float, workers: int, tasks: Sequence[Task], work: Callable[[Engine, Task], Answer]
) -> Iterator[Answer]:
    """The answers in the order of the tasks. The threads only wait for child processes."""
    waiting = iter(enumerate(tasks))
    answers: list[queue.SimpleQueue[Answer | Exception]] = [queue.SimpleQueue() for _ in tasks]

    def serve() -> None:
        engine = Engine(ForkingRunner(launcher), timeout)
        for index, task in waiting:
            try:
                answers[index].put(work(engine, task))
            except Exception as error:
                answers[index].put(error)
                return

    for _ in range(min(workers, len(tasks))):
        threading.Thread(target=serve, daemon=True).start()  # a daemon, so that Ctrl-C does not wait for its cell
    for slot in answers:
        if isinstance(answer := slot.get(), Exception):
            raise answer
        yield answer
