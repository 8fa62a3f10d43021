"""What a call reaches and does, as the script and its twin both write it down; and how a twin takes on that state."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import torch

from compile_suite.caches.store import cache_dir
from compile_suite.comparison.snapshot import Observer, Sighting
from compile_suite.comparison.trace import Node, Trace
from compile_suite.dynamo.adapter import garbage_kept
from compile_suite.eager.tensors import awaited
from compile_suite.execution.errors import describe
from compile_suite.model.point import END
from compile_suite.sources.ranked.journal import Answer, Event, load, save
from compile_suite.standalone.events import captured_by
from compile_suite.standalone.interception import Compiled
from compile_suite.standalone.optimizers import trained
from compile_suite.standalone.ranks import COLLECTIVES, collectives
from compile_suite.standalone.reach import global_state, state_of
from compile_suite.standalone.run import Names

_ESSENTIAL = ("type", "length", "keys", "attributes", "dtype", "shape", "value")
_OTHERS = "trained"  # the root of the weights that no call may reach, such as a head after compiled blocks


class Looks:
    """The traces of one event, in one process."""

    def __init__(self, event: Event, stem: Path, shelf: Path | None = None, reference: Trace | None = None) -> None:
        self.event, self._stem, self._observer = event, stem, Observer(stem, shelf=shelf, reference=reference)

    @garbage_kept()  # thousands of objects come and go, and none is in a cycle
    def before(self, compiled: Compiled, args: Any, kwargs: Names) -> tuple[Trace, list[Sighting]]:
        seen = self._observer.observe(self.event.point, self._state(compiled, args, kwargs), {})
        if self.event.number == self.event.first_of_step:
            known = {id(it.tensor) for it in seen}
            others = [it.detach() for it in trained() if id(it) not in known]
            seen += self._observer.observe(END, {_OTHERS: others}, {})
        trace, self._observer.trace = self._observer.trace, Trace(stopped=True)
        self._observer.forget_storages()
        self._observer.file.flush()
        collectives()  # those before it are the script's own
        return trace, seen

    @garbage_kept()
    def returned(self, compiled: Compiled, args: Any, kwargs: Names, result: Any) -> None:
        state = self._state(compiled, args, kwargs) | {COLLECTIVES: collectives()}
        self._observer.observe(self.event.point, state, {"out": result})
        self._save()

    def differentiated(self, gradients: Names) -> None:
        self._observer.observe(self.event.point, {COLLECTIVES: collectives()}, {}, gradients)
        self._save()

    def raised(self, error: BaseException) -> None:
        state = {} if self.event.point.backward else global_state(torch.device(self.event.device))
        self._observer.observe(self.event.point, state, {})
        self._observer.trace.observations[-1].raised = raised = describe(error)
        self.event.raised = str(raised)
        self._save()

    def _state(self, compiled: Compiled, args: Any, kwargs: Names) -> Names:
        """As the driver observes it."""
        state = {"args": args, "kwargs": kwargs, **state_of(compiled.subject), **captured_by(compiled, args, kwargs)}
        return state | global_state(torch.device(self.event.device))

    def _save(self) -> None:
        self._observer.file.flush()
        Trace(self._observer.trace.observations, stopped=True).save(self._stem)


def save_generators(event: Event, when: str) -> None:
    module: Any = torch.get_device_module(event.device)
    own = module.get_rng_state().numpy() if event.device != "cpu" else None
    save(event.folder / when, (random.getstate(), numpy.random.get_state(), torch.get_rng_state().numpy(), own))


def _restore_generators(event: Event, when: str) -> None:
    if states := load(event.folder / when):
        random.setstate(states[0])
        numpy.random.set_state(states[1])
        torch.set_rng_state(torch.from_numpy(states[2]))
        if states[3] is not None:
            torch.get_device_module(event.device).set_rng_state(torch.from_numpy(states[3]))


def take_on(event: Event, recorded: Trace, own: Trace, seen: list[Sighting], every: bool = False) -> Answer:
    """Give each tensor the values that the script's had before the call.

    Otherwise rounding would let the two trainings drift apart, and each later call would be held against other weights.
    """
    theirs, ours = (
        {path: it for step in run.observations for path, it in step.nodes.items()} for run in (recorded, own)
    )
    for path, _, tensor in seen:
        wanted, found = (getattr(nodes.get(path), "numbers", None) for nodes in (theirs, ours))
        if not (wanted and found and (wanted.dtype, wanted.shape) == (found.dtype, found.shape)):
            continue
        if (every or wanted.digest != found.digest) and tensor.layout == torch.strided and tensor.numel():
            # A broadcast view cannot be written to.
            with contextlib.suppress(RuntimeError), torch.inference_mode(tensor.is_inference()):
                awaited(tensor).data.copy_(torch.cat([*wanted.tensors()]).view(wanted.shape))
                ours[path].numbers = wanted
    pairs = {path: (theirs.get(path), ours.get(path)) for path in theirs | ours if not path.startswith(_OTHERS)}
    unlike = {path: one or other for path, (one, other) in pairs.items() if _essence(one) != _essence(other)}
    for path, node in unlike.items():
        # An object may well hold a time or a path, and a float may come from a loss that has been rounded otherwise.
        if path.startswith(("args", "kwargs")) and "." not in path and node and node.facts["type"] != "float":
            return Answer(problem=f"at {event.title}, eager has another {path}")
    return Answer(frozenset(path for path, node in unlike.items() if node and node.role != "gradient"))


def _essence(node: Node | None) -> object:
    """Without strides and storage, which a compiled call before it was free to choose."""
    return node and ([node.facts.get(it) for it in _ESSENTIAL], node.numbers and node.numbers.digest)


@contextlib.contextmanager
def drawing_as_in(event: Event, saves: bool, as_inductor: bool = True) -> Iterator[None]:
    _restore_generators(event, "generators")
    with contextlib.ExitStack() as stack:
        if event.draws_as_inductor and as_inductor:
            from compile_suite.inductor.draws import drawing_as_inductor

            stack.enter_context(drawing_as_inductor(cache_dir(), event.device, event.folder / "draws.pt", saves))
        yield
    _restore_generators(event, "generators-after")
