"""In a rank of the script itself: makes each call and backward as torch would, and writes down what it did."""

from __future__ import annotations

import atexit
import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compile_suite.dynamo.in_script import InScript
from compile_suite.eager.passive import tensors_in
from compile_suite.eager.tensors import generator_states
from compile_suite.execution.rank_status import Reporter
from compile_suite.model.point import Point, backward_of
from compile_suite.model.rank import Rank
from compile_suite.sources.ranked.journal import PAUSE, Event, Journal, save
from compile_suite.sources.ranked.state import Looks, save_generators
from compile_suite.sources.script.stopping import stop_script
from compile_suite.standalone.events import Events
from compile_suite.standalone.interception import Compiled
from compile_suite.standalone.run import Names

_AHEAD = 4  # events that the script may be ahead of the checks


class Recorder(Events):
    """An error of ours ends the recording, and never the script."""

    def __init__(self, rank: Rank, most_calls: int) -> None:
        super().__init__()
        self._rank, self._most_calls, self._journal = rank, most_calls, Journal(rank.folder)
        self._adapter, self._has_failed = InScript(), False
        self._site, self._device = "", "cpu"  # of the last call
        atexit.register(Reporter(rank).end)

    def aside(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        if self.is_elsewhere():
            with contextlib.suppress(OSError):
                (self._journal.folder / "elsewhere").touch()
        return compiled.real(*args, **kwargs)

    def on_call(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        if self.calls > self._most_calls > 0:
            (self._journal.folder / "stopped").touch()
            stop_script()
        weights = compiled.subject.parameters() if isinstance(compiled.subject, torch.nn.Module) else ()
        devices = (it.device.type for it in (*tensors_in((args, kwargs)), *weights) if not (it.is_cpu or it.is_meta))
        self._site, self._device = compiled.site, next(devices, "cpu")
        looks = self._looks(Point(call=self.calls))
        event, generators = looks.event, generator_states()
        event.names_backend = "backend" in compiled.settings
        if self._is_wanted():
            with self._guarded():
                event.folder.mkdir()
                looks.before(compiled, args, kwargs)[0].save(event.before)
                save_generators(event, "generators")
        with self._during(looks):
            result = compiled.real(*args, **kwargs)
        if event.folder.exists():
            with self._guarded():
                looks.returned(compiled, args, kwargs, result)
                save_generators(event, "generators-after")
                self._hand_over(event, drew=generators != generator_states())
        return result

    def on_backward(self, backward: Callable[[], Names]) -> None:
        looks = self._looks(backward_of(self.calls, self.passes))
        if self._is_wanted():
            with self._guarded():
                looks.event.folder.mkdir()
        with self._during(looks):
            gradients = backward()
        if looks.event.folder.exists():
            with self._guarded():
                looks.differentiated(gradients)
                self._hand_over(looks.event)

    def _looks(self, point: Point) -> Looks:
        folder = self._journal.folder_of(self._rank.number, self.number)
        event = Event(self._rank.number, self.number, self.first_of_step, point, self._site, folder, self._device)
        return Looks(event, event.shown, self._journal.shelf)

    def _is_wanted(self) -> bool:
        with contextlib.suppress(OSError):
            self._journal.mark(f"calls-{self._rank.number}", self.calls)
        return not (self._has_failed or self._journal.marked("closed"))

    @contextlib.contextmanager
    def _during(self, looks: Looks) -> Iterator[None]:
        if not looks.event.folder.exists():
            yield
            return
        with self._guarded():
            save(looks.event.folder / "event", looks.event)
        try:
            yield
        except Exception as error:
            with self._guarded():
                looks.raised(error)
                self._hand_over(looks.event)
            raise

    def _hand_over(self, event: Event, drew: bool = False) -> None:
        """One rank may have threads, and OpenMP's crawl beside a busy process. So it waits for each check."""
        event.evidence, event.sequence = self._adapter.news()
        event.suppressed, self._adapter.error = self._adapter.error, ""
        event.draws_as_inductor, event.has_ended = drew and self._adapter.draws_its_own(event.sequence), True
        save(event.folder / "event", event)
        needed = event.number - _AHEAD * (self._rank.count > 1)
        while not event.raised and (self._journal.marked(f"checked-{self._rank.number}") or 0) < needed:
            if self._journal.marked("closed") or not self._journal.folder.exists():
                return
            time.sleep(PAUSE)

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._has_failed = True
            with contextlib.suppress(OSError):
                self._journal.mark(
                    "lost", f"call {self.calls} on rank {self._rank.number} cannot be recorded: {error!r:.200}"
                )
