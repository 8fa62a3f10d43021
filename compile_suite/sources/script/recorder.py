"""Makes each compiled call of a script as torch would, and writes down what the checks need."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._dynamo import compiled_autograd

from compile_suite.dynamo.adapter import garbage_kept
from compile_suite.dynamo.in_script import InScript
from compile_suite.eager.passive import in_backward
from compile_suite.eager.tensors import is_attached, is_traced
from compile_suite.files.secrets import known_secrets
from compile_suite.sources.script import settings
from compile_suite.sources.script.call import LiveCall, Reached
from compile_suite.sources.script.following import Followed, watch_backward
from compile_suite.sources.script.spool import Record, Spool
from compile_suite.sources.script.stopping import stop_script
from compile_suite.standalone.accelerators import is_capturing
from compile_suite.standalone.interception import Compiled, Depth

_MOST_OPEN_BYTES = 8 << 30  # of the calls that wait for a backward
_LATER_PASSES = 4  # backward passes of the script, for which a call that has had its own still waits for another
_UNDER_A_TRACER = "not compared: calls made under a tracer, torch.func or the capture of a CUDA graph"
_LAZY = "Dynamo initialises a lazy module from other random numbers"
_OUTWARD = "its backward runs hooks, or goes on into the history of its inputs"


class _Before(NamedTuple):
    followed: Followed | None
    generators: list[torch.Tensor]
    backwards: int  # that the script had begun
    reaches_out: bool  # whether a backward inside the call would act on more than its copy has


class Recorder:
    def __init__(
        self, folder: Path, most_calls: int, first_environment: dict[str, str], at_import: dict[str, str]
    ) -> None:
        """It is given the variables as they were when the script began, and when it imported Dynamo."""
        self.depth, self._spool, self._adapter = Depth(), Spool(folder), InScript()
        self._most_calls, self._calls, self._process = most_calls, itertools.count(1), os.getpid()
        self._first_environment = first_environment
        self._early_variables = settings.read_by_torch(settings.changed_variables(first_environment, at_import))
        self._open: dict[LiveCall, None] = {}
        self._spent: collections.deque[tuple[int, LiveCall]] = collections.deque()
        self._backwards, self._devices = 0, dict[str, str]()
        watch_backward(self._count_backward)

    def note(self, compiled: Compiled) -> None:
        self._spool.say("site", compiled.site)

    def call(self, compiled: Compiled, called: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if _is_switched_off():
            return self._inside(compiled, args, kwargs)
        if os.getpid() == self._process and next(self._calls) > self._most_calls > 0:
            self._spool.say("stopped")
            stop_script()
        if not (live := self._begin(compiled)):
            return self._inside(compiled, args, kwargs)
        reached, before, waits = Reached(called, compiled.subject, args, kwargs), None, False
        with _guarded(live):
            before = self._before(live, reached)
        try:
            result = self._inside(compiled, args, kwargs)
        except BaseException as error:
            self._raised(live, error)
            raise
        with _guarded(live):
            self._note_graphs(live.record)
            waits = bool(before and self._returned(live, reached, before, result))
        self._keep_open(live, before.followed) if before and waits else live.finish()
        return result

    def _inside(self, compiled: Compiled, args: Any, kwargs: dict[str, Any]) -> Any:
        try:
            with self.depth.entered():
                return compiled.real(*args, **kwargs)
        finally:
            for site in self.depth.inner:
                self._spool.say("inner", site)

    def _begin(self, compiled: Compiled) -> LiveCall | None:
        try:
            number = self._spool.count(compiled.site)
            if torch.jit.is_tracing() or torch._C._functorch.get_dynamic_layer_stack_depth() or is_capturing():
                self._spool.say("note", compiled.site, _UNDER_A_TRACER)
                return None
            folder = self._spool.new_folder()
        except OSError as error:
            if not isinstance(error, FileNotFoundError):  # otherwise the command has stopped checking
                self._spool.say("lost", compiled.site, f"a call cannot be recorded: {error.strerror}")
            return None
        record = Record(
            site=compiled.site,
            number=number,
            folder=folder,
            process=os.getpid(),
            path=tuple(map(os.path.abspath, sys.path)),
            variables=settings.changed_variables(self._first_environment, os.environ),
            early_variables=self._early_variables,
            secrets=known_secrets(),
            names_backend="backend" in compiled.settings,
            has_threads=sum(thread.name != "tqdm_monitor" for thread in threading.enumerate()) > 1,
            device=self._devices.get(compiled.site, "cpu"),
        )
        return LiveCall(record, self._spool, lambda spent: self._spent.append((self._backwards, spent)))

    def _before(self, live: LiveCall, reached: Reached) -> _Before | None:
        record, tensors = live.record, live.look(reached)
        self._devices[record.site] = record.device
        if any(map(is_traced, tensors.values())):
            self._spool.say("note", record.site, _UNDER_A_TRACER)
            live.drop()
            return None
        if not record.is_copied_late:
            live.copy(reached)
        # It would trace our hooks.
        if is_traced_later := compiled_autograd.compiled_autograd_enabled or torch._dynamo.config.compiled_autograd:
            self._spool.say("note", record.site, "not compared: a backward under compiled autograd, outside the call")
        followed = None if is_traced_later else Followed(tensors, live)
        reaches_out = any(is_attached(it) or _has_hooks(it) for it in tensors.values())
        return _Before(followed, settings.generator_states(record.device), self._backwards, reaches_out)

    def _returned(self, live: LiveCall, reached: Reached, before: _Before, result: Any) -> bool:
        """It says whether a backward can come."""
        record = live.record
        drew = not all(map(torch.equal, before.generators, settings.generator_states(record.device)))
        record.draws_as_inductor = drew and self._adapter.draws_its_own(record.sequence)
        record.stand_in = _OUTWARD * (before.reaches_out and self._backwards > before.backwards)
        if record.is_copied_late:
            record.stand_in = _LAZY
            live.copy(reached)
        return live.returned(reached, result, before.followed)

    def _raised(self, live: LiveCall, error: BaseException) -> None:
        """After Ctrl-C the call stays unfinished."""
        if isinstance(error, (Exception, SystemExit)) and live.record.copy and not in_backward():
            with _guarded(live):
                self._note_graphs(live.record)
                live.raised(error)
            live.finish()
        elif not (isinstance(error, KeyboardInterrupt) or live.record.problem):
            self._spool.say("note", live.record.site, "not compared: calls that were cut short, as by a checkpoint")
            live.drop()

    def _note_graphs(self, record: Record) -> None:
        record.evidence, record.sequence = self._adapter.news()
        record.suppressed, self._adapter.error = self._adapter.error, ""

    def _count_backward(self) -> None:
        self._backwards += torch._guards.TracingContext.try_get() is None  # AOTAutograd traces one
        while self._spent and self._spent[0][0] < self._backwards - _LATER_PASSES:
            self._finish(self._spent.popleft()[1])

    def _keep_open(self, live: LiveCall, followed: Followed | None) -> None:
        weakref.finalize(followed, functools.partial(self._finish, live)).atexit = False
        self._open[live] = None
        if len(self._open) % 8 == 0:
            waiting = [*self._open]
            sizes = itertools.accumulate(call.record.size for call in reversed(waiting))
            for call in [call for call, size in zip(reversed(waiting), sizes, strict=True) if size > _MOST_OPEN_BYTES]:
                self._finish(call)

    def _finish(self, live: LiveCall) -> None:
        self._open.pop(live, None)
        live.finish()


@contextlib.contextmanager
def _guarded(live: LiveCall) -> Iterator[None]:
    try:
        with garbage_kept():  # thousands of objects come and go, and none is in a cycle
            yield
    except Exception as error:
        live.failed(error)


def _has_hooks(tensor: torch.Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def _is_switched_off() -> bool:
    """Then torch does not compile this call."""
    return torch._dynamo.config.disable or torch._dynamo.eval_frame._stance.stance == "force_eager"
