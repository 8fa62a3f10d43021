"""The script, run again in a confined rank: as the twin that follows it all along, or up to the events of a replay."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import sys
import tempfile
import time
import types
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torch.utils._python_dispatch import _disable_current_modes

from compile_suite.comparison.trace import Trace
from compile_suite.dynamo.adapter import garbage_kept
from compile_suite.files.places import is_harness
from compile_suite.model.point import Point, backward_of
from compile_suite.recording.watching import Watcher
from compile_suite.sources.ranked.journal import PAUSE, Answer, Event, Journal, save
from compile_suite.sources.ranked.state import Looks, drawing_as_in, take_on
from compile_suite.standalone.events import Events, FarEnough, Window, run_script
from compile_suite.standalone.interception import Compiled
from compile_suite.standalone.optimizers import watch_optimizers
from compile_suite.standalone.run import Driver, Invalid, Names


class Twin(Events):
    """At each event it waits until the script has made it, takes on its state, and does the same in eager."""

    def __init__(self, journal: Journal) -> None:
        super().__init__()
        self._journal, self._rank = journal, int(os.environ["RANK"])

    def on_call(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        if not (event := self._scripts_own(Point(call=self.calls))):
            return compiled.real(*args, **kwargs)
        looks = Looks(event, event.in_eager, reference=(recorded := _traces_of(event)))
        if (answer := take_on(event, recorded, *looks.before(compiled, args, kwargs))).problem:
            save(event.folder / "answer", answer)
            raise FarEnough
        with self._answering(looks, answer), drawing_as_in(event, saves=True):
            result = compiled.real(*args, **kwargs)
        looks.returned(compiled, args, kwargs, result)
        save(event.folder / "answer", answer)
        return result

    def on_backward(self, backward: Callable[[], Names]) -> None:
        if not (event := self._scripts_own(backward_of(self.calls, self.passes))):
            backward()
            return
        looks = Looks(event, event.in_eager, reference=_traces_of(event))
        with self._answering(looks, Answer()):
            gradients = backward()
        looks.differentiated(gradients)
        save(event.folder / "answer", Answer())

    @contextlib.contextmanager
    def _answering(self, looks: Looks, answer: Answer) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            looks.raised(error)
            save(looks.event.folder / "answer", answer)
            raise

    def _scripts_own(self, point: Point) -> Event | None:
        """None if the script ended before it. The twin then goes on only while another rank may need its part."""
        journal = self._journal
        if self.number == 1:
            journal.mark(f"ready-{self._rank}", [name for name in [*sys.modules] if _is_a_library(name)])
        while True:
            is_over, event = journal.marked("over"), journal.event(self._rank, self.number)
            if journal.marked("closed"):
                raise FarEnough
            if event and event.has_ended:
                break
            if is_over:
                journal.mark(f"further-{self._rank}", self.number - bool(event))
                if not event and all(journal.marked(f"further-{it}") for it in range(int(os.environ["WORLD_SIZE"]))):
                    raise FarEnough
                return None
            time.sleep(PAUSE)
        if event.point != point:
            why = f"the script makes {event.title} where eager makes {point.label}"
            save(event.folder / "answer", Answer(problem=why))
            raise FarEnough
        return event


class Replay(Window):
    """Each call begins in the state that the script's own had. A rank with no events only serves the others."""

    def __init__(self, driver: Driver, of_ranks: Sequence[Sequence[Event]], draws: bool) -> None:
        events, self._all_have_some = of_ranks[int(os.environ["RANK"])], all(of_ranks)
        super().__init__(driver, *((events[0].number, events[-1].number) if events else (0, 0)))
        self._events, self._draws = {event.number: event for event in events}, draws

    def outside(self) -> contextlib.AbstractContextManager[Any]:
        """A float64 run is quicker without its shadows. But every rank must send them, or none."""
        return _disable_current_modes() if self._all_have_some else contextlib.nullcontext()

    @contextlib.contextmanager
    def prepared(self, compiled: Compiled, args: Any, kwargs: Names) -> Iterator[None]:
        event = self._events[self.number]
        if event.point != Point(call=self.calls):
            raise Invalid(f"when it is run again, the script does not come to {event.title}", uncheckable=True)
        with tempfile.TemporaryDirectory() as folder:
            looks = Looks(event, Path(folder, "before"), reference=(recorded := _traces_of(event)))
            take_on(
                event, recorded, *looks.before(compiled, args, kwargs), every=True
            )  # so that no shadow is left over
        with drawing_as_in(event, saves=False, as_inductor=self._draws):
            yield


def replay(driver: Driver, of_ranks: Sequence[Sequence[Event]], draws: bool, command: Sequence[str], seed: int) -> None:
    window, events = Replay(driver, of_ranks, draws), of_ranks[int(os.environ["RANK"])]
    try:
        run_again(window, command, seed)
    except (Exception, SystemExit) as error:
        if window.number < window.first:
            raise Invalid(f"when it is run again, the script raises {error!r:.300}", uncheckable=True) from None
        if events:
            raise
    if window.number < window.first:
        raise Invalid(f"when it is run again, the script ends before {events[0].title}", uncheckable=True)


def run_again(events: Events, command: Sequence[str], seed: int) -> None:
    watch_optimizers()
    sys.meta_path.insert(0, Watcher("safetensors.torch".__eq__, _save_through_python))
    if loaded := sys.modules.get("safetensors.torch"):
        _save_through_python(loaded)
    run_script(events, command, seed, is_harness)


def _save_through_python(module: types.ModuleType) -> None:
    """Most checkpoints are written by this library's native code, which the kernel would refuse."""
    serialize = module.serialize_file

    @functools.wraps(serialize)
    def to_a_copy(tensors: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
        serialize(tensors, temporary := os.path.join(tempfile.mkdtemp(), "file"), *args, **kwargs)
        shutil.move(temporary, filename)

    vars(module)["serialize_file"] = to_a_copy


@garbage_kept()
def _traces_of(event: Event) -> Trace:
    """The script's trace, whose arrays need not be stored again."""
    return Trace.load(event.shown if event.point.backward else event.before)


def _is_a_library(name: str) -> bool:
    return "-packages" in (vars(sys.modules[name]).get("__file__") or "") and not name.endswith("__main__")
