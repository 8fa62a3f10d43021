"""Lines on standard error that say what long work is doing."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from compile_suite.execution.activity import watched
from compile_suite.reporting.text import printable

_SECONDS_BETWEEN_LINES = 15


class Progress:
    def __init__(self) -> None:
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, text: str) -> None:
        print(printable(f"[{self.seconds:4.0f} s] {text}\n"), end="", file=sys.stderr, flush=True)

    def about(self, subject: str) -> Callable[[str], None]:
        return lambda text: self.say(f"{subject}: {text}")

    @contextlib.contextmanager
    def following(self, subject: str) -> Iterator[None]:
        """Say from time to time what this thread is doing. Quick work stays silent."""
        ended = threading.Event()

        def follow(phrases: list[str]) -> None:
            while not ended.wait(_SECONDS_BETWEEN_LINES):
                self.say(", ".join([subject, *phrases]))

        with watched() as phrases:
            threading.Thread(target=follow, args=(phrases,), daemon=True).start()
            try:
                yield
            finally:
                ended.set()
