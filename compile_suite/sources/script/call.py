"""One call in the script's process: its copy, what it and its backward passes did, and their way into the spool."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.comparison.snapshot import Observer, Sighting
from compile_suite.comparison.trace import Observation, Trace
from compile_suite.execution.errors import describe
from compile_suite.model.point import Point, backward_of
from compile_suite.recording.copying import Uncopyable, current_modes
from compile_suite.sources.script import settings
from compile_suite.sources.script.copier import Packer
from compile_suite.sources.script.following import Followed
from compile_suite.sources.script.spool import Record, Spool
from compile_suite.sources.script.variables import variables_of
from compile_suite.standalone.copies import Packed
from compile_suite.standalone.reach import global_state, state_of
from compile_suite.standalone.script import Pass, as_observed, script_roots

_LAZY = ("UninitializedParameter", "UninitializedBuffer")


class Reached:
    """What a call was given. Only the recorder's frame holds it, so the script frees all as it always does."""

    def __init__(self, called: Any, subject: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.call, self._subject = (called, args, kwargs), subject

    @functools.cached_property
    def variables(self) -> dict[tuple[str, str], Any]:
        return variables_of(self._subject, self.call[1:])

    def state(self, device: str) -> dict[str, Any]:
        """As the driver observes it."""
        called, args, kwargs = self.call
        roots = script_roots(called, args, kwargs, self.variables)
        return {"args": args, "kwargs": kwargs, **state_of(called), **roots, **global_state(torch.device(device))}


class LiveCall:
    def __init__(self, record: Record, spool: Spool, on_spent: Callable[[LiveCall], object]) -> None:
        """``on_spent`` hears of a backward that frees the graph, after which another is unlikely."""
        self.record, self.is_open, self._spool, self._on_spent = record, True, spool, on_spent
        self._observer = Observer(record.shown, shelf=spool.shelf)
        self._packer = Packer(self._observer.file, record.folder, spool.shelf)
        self._point, self._passes = Point(call=record.number), list[tuple[Any, ...]]()
        self._gradients: list[Observation] = []  # of the passes that have not ended
        self._problem_in_backward = ""

    def look(self, reached: Reached) -> dict[str, torch.Tensor]:
        """Before the call, to tell later where the copy is not the same as what it copies."""
        tensors = _by_path(self._observer.observe(self._point, reached.state(self.record.device), {"out": None}))
        Trace([before := self._observer.trace.observations.pop()]).save(self.record.before)
        self.record.is_copied_late = any(node.facts["type"] in _LAZY for node in before.nodes.values())
        self._observer.forget_storages()
        if self.record.device == "cpu" and (device := _device_of(tensors)) != "cpu":  # which has switches of its own
            self.record.device = device
            return self.look(reached)
        return tensors

    def copy(self, reached: Reached) -> None:
        prepared = (settings.preparations(self.record.device), settings.compiler_configs())
        modes = (*current_modes(), (torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1])
        packed = self._packer.pack((*reached.call, modes, reached.variables, *prepared))
        self.record.copy = (packed, self._passes, self._packer.arrays)
        self.record.modules, self.record.notes = tuple(sorted(Packer.modules)), [*self._packer.notes]
        self._save()

    def returned(self, reached: Reached, result: Any, followed: Followed | None) -> bool:
        """It says whether a backward can come."""
        self.record.has_ended = True
        seen = self._observer.observe(self._point, reached.state(self.record.device), {"out": result})
        self._save_trace([] if self.record.stand_in else self._observer.trace.observations)
        return bool(followed and followed.follow(_by_path(sorted(seen, key=lambda it: it.role != "output"))))

    def raised(self, error: BaseException) -> None:
        self.record.has_ended = self.record.raised = True
        self._observer.observe(self._point, global_state(torch.device(self.record.device)), {})
        self._observer.trace.observations[-1].raised = describe(error)
        self._save_trace(self._observer.trace.observations)

    def pack(self, cotangent: torch.Tensor) -> Packed:
        return self._packer.pack(cotangent)

    def gradients(self, gradients: dict[str, Any], attached: list[str]) -> None:
        point = backward_of(self.record.number, len(self._passes) + len(self._gradients) + 1)
        self._observer.observe(point, {}, {}, as_observed(gradients, attached))
        self._gradients.append(self._observer.trace.observations.pop())
        self._observer.file.flush()

    def passed(self, one: Pass, error: BaseException | None = None) -> None:
        self._passes.append(tuple(one))
        self.record.stand_in = self.record.stand_in or self._problem_in_backward
        if error:
            self.record.raised = True
            seen = Observation(backward_of(self.record.number, len(self._passes)), raised=describe(error))
        else:
            seen = self._gradients.pop(0)
        if error or not self.record.stand_in:
            seen.add_to_saved(self.record.shown)
        self._save()
        if error:
            self.finish()
        elif not one.retains_graph:
            self._on_spent(self)

    def needs_stand_in(self, why: str) -> None:
        self._problem_in_backward = self._problem_in_backward or why

    def missed_a_backward(self) -> None:
        if not (self.record.raised or self.record.problem):
            self._spool.say("note", self.record.site, "not compared: a backward that came long after its call")

    def failed(self, error: Exception) -> None:
        """An error of ours ends the recording of this call, and not the script."""
        self.record.problem = str(error) if isinstance(error, Uncopyable) else f"it cannot be recorded: {error!r:.200}"
        try:
            self.record.shown.with_suffix(".trace").touch()  # it no longer counts as running
            self.record.save()
        except OSError:
            self._spool.say("lost", self.record.site, self.record.problem)
        self.finish()

    def drop(self) -> None:
        self.is_open = False
        self._observer.file.flush()
        with contextlib.suppress(OSError):
            self._spool.discard(self.record)

    def finish(self) -> None:
        if self.is_open:
            self._spool.finish(self.record)
        self.is_open = False

    def _save_trace(self, observations: list[Observation]) -> None:
        Trace([*observations], stopped=True).save(self.record.shown)
        self._observer.trace.observations.clear()
        self._save()

    def _save(self) -> None:
        self._observer.file.flush()
        self.record.size = self._observer.file.written
        self.record.save()


def _by_path(seen: list[Sighting]) -> dict[str, torch.Tensor]:
    """Each tensor under its first path."""
    return dict(reversed({id(it.tensor): (it.path, it.tensor) for it in reversed(seen)}.values()))


def _device_of(tensors: dict[str, torch.Tensor]) -> str:
    return next((it.device.type for it in tensors.values() if not (it.is_cpu or it.is_meta)), "cpu")
