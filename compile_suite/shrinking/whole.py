"""Experiments on the whole program: which calls and which part a failure needs, and what gets round it. No torch."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.runner import Runner
from compile_suite.model import Cell, Kind, Mode, Outcome, Result
from compile_suite.model.shrunk import Line
from compile_suite.modes import DYNAMO, mode_named
from compile_suite.shrinking import watches
from compile_suite.shrinking.listing import Listing, Step
from compile_suite.shrinking.reducer import without_chunks
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.watches import Alteration, Changed, Computed, Part, Reach, Unsupported, Watch, Weighed

Item = TypeVar("Item")

_MOST_PARTS = 4  # that are tried around one line, since each costs a run of the whole program
# Each turns one of Inductor's optimisations off. Those that cost least speed come first.
_SETTINGS = (
    ("fx_graph_cache", False),
    ("joint_graph_constant_folding", False),
    ("constant_and_index_propagation", False),
    ("emulate_precision_casts", True),
    ("fallback_random", True),
    ("reorder_for_locality", False),
    ("split_reductions", False),
    ("layout_optimization", False),
    ("inplace_buffers", False),
    ("allow_buffer_reuse", False),
    ("pattern_matcher", False),
    ("epilogue_fusion", False),
    ("max_fusion_size", 1),
    ("cpp.simdlen", 1),
)


class Whole:
    """All its runs share the eager reference of the run that failed."""

    def __init__(self, engine: Engine, runner: Runner, program: Program, cell: Cell, failure: Result) -> None:
        self._engine, self._runner, self._cell, self._failure = engine, runner, cell, failure
        self._mode, self._symptom = mode_named(cell.mode, cell.backend_options).at(failure.stage), Symptom.of(failure)
        self._program = program.in_mode(self._mode)
        self.can_disable = DYNAMO in self._mode.layers  # only Dynamo heeds torch.compiler.disable
        self._results: dict[Alteration, Result] = {}

    @property
    def count(self) -> int:
        return len(self._results)

    def graphs(self) -> list[Listing]:
        """Those of the failing call come first."""
        listings = watches.captured_listings(self._captured)
        return sorted(listings, key=lambda listing: listing.calls[-1].number != self._failure.call)

    def fewest_calls(self) -> list[int]:
        """The calls that must be compiled. The others run in eager, so the program does all that it did."""
        last = self._failure.call or self._failure.calls
        calls = list(range(1, last + 1))
        if not self.can_disable:  # nor can it leave a call to eager
            return []
        while True:
            fewer = (kept for kept in (calls[-1:], *without_chunks(calls)) if kept != calls and last in kept)
            if not (kept := next((it for it in fewer if self._fails(Alteration(calls=frozenset(it)))), None)):
                return calls
            calls = kept

    def innermost_part(self) -> Part | None:
        """The smallest part that the failure cannot do without: first a function, and then one module that runs it."""
        ordered = self._parts()
        functions = [part for part in ordered if not part.is_module or not part.definition]
        found = _first_needed(functions, lambda parts: self.cured_by(*parts))
        if not (found and self.cured_by(found)):
            return None
        instances = [it for it in ordered if found.definition and it.definition == found.definition]
        instances = [part for part in instances if part.is_module]
        if len(instances) > 1:
            one = _first_needed(instances, lambda parts: self.cured_by(*parts))
            return one if one and self.cured_by(one) else found
        return found

    def parts_around(self, lines: Sequence[Line], modules: Sequence[str] = ()) -> list[Part]:
        return [part for part in self._parts() if (part.name in modules if part.is_module else part.holds_any(lines))]

    def cured_by(self, *parts: Part) -> bool:
        """A run that now ends in another error, as any graph break does under ``fullgraph``, shows nothing."""
        if not self.can_disable:
            return False
        result = self._run(alteration := Alteration(disabled=parts))
        is_cut_short = result.outcome.fails and result.outcome is not Outcome.MISMATCH
        return not (self._fails(alteration) or (is_cut_short and result.call <= self._failure.call))

    def needs_function_of(self, step: Step) -> bool:
        """Whether the failure goes when the function that holds the step is not compiled, or a module within that."""
        for part in self.parts_around(step.stack, step.modules):
            if not self._fails(Alteration(disabled=(part,))):
                return True
            if not part.is_module:
                break
        return False

    def module_running(self, parts: Sequence[Part]) -> str:
        """That of the first part which is a module's, unless several modules run that."""
        for part in parts:
            instances = [it.name for it in self._parts() if it.is_module and it.definition == part.definition]
            if part.is_module or instances:
                return part.name if part.is_module else instances[0] if len(instances) == 1 else ""
        return ""

    def lines_outside_graphs(self) -> tuple[tuple[Line, ...], str]:
        """Where a fault that is in no graph shows, the innermost line first, and why there."""
        if self._failure.lines:
            return (*self._failure.lines,), "export was tracing it when it raised, or made the guard there"
        for event in self._captured.read(Unsupported):
            if event.call == self._failure.call and self._symptom.signature.error_type:
                return event.stack, "Dynamo was tracing it when it raised"
        if self._symptom.kind not in (None, Kind.PYTHON_STATE) and (lines := self._first_foreign_value()):
            return lines, "the traced graph first departs from eager there"
        if changes := [event.line for event in self._surveyed.read(Changed)]:
            return (changes[0],), f"eager changes {self._surveyed.path} there"
        return (), ""

    def way_round(self, parts: Sequence[Part]) -> str:
        """What makes the whole program agree with eager while some of it is still compiled."""
        for part in parts[:_MOST_PARTS] if self.can_disable else ():
            if self._agrees(Alteration(disabled=(part,))):
                if part.is_module:
                    return f"for the module {part.name}, set module.forward = torch.compiler.disable(module.forward)"
                return f"put @torch.compiler.disable on {part.name}"
        if self._failure.uses_inductor or self._mode.builds_kernels:
            setting = _first_needed(_SETTINGS, lambda settings: self._agrees(Alteration(settings=tuple(settings))))
            if setting and self._agrees(Alteration(settings=(setting,))):
                return f"set torch._inductor.config.{setting[0]} = {setting[1]}"
        return ""

    def _first_foreign_value(self) -> tuple[Line, ...]:
        """Where the graphs of the failing call first give a tensor that the same call in eager never has."""
        eager = self._watched("divergence:DigestingEager", compiles=False)
        graphs = self._watched("divergence:DigestingGraphs", compiles=True)
        known = collections.defaultdict(list)
        for digest, _ in eager.read(Computed):
            known[digest.form].append(digest)
        if not known:
            return ()
        foreign = (it for it in graphs.read(Computed) if not any(map(it.digest.is_close_to, known[it.digest.form])))
        return next((it.stack for it in foreign), ())

    def _parts(self) -> list[Part]:
        """The smallest first. The only instance of a module is left to its function, which takes a decorator."""
        sizes = [*self._surveyed.read(Weighed), Weighed({})][-2:][0].sizes
        return sorted(sizes, key=lambda part: (sizes[part], part.is_module))

    @functools.cached_property
    def _captured(self) -> Watch:
        return self._watched("capture:Capturing", compiles=True)

    @functools.cached_property
    def _surveyed(self) -> Watch:
        first = self._failure.first_difference
        is_state = first and first.root != "out" and first.kind in (Kind.STATE, Kind.PYTHON_STATE, Kind.NONFINITE)
        return self._watched("survey:Surveying", compiles=False, path=first.path if first and is_state else "")

    def _watched(self, adapter: str, compiles: bool, path: str = "") -> Watch:
        call = self._failure.call
        reach = Reach.ALL if not call else Reach.BACKWARD if self._symptom.needs_backward else Reach.FORWARD
        watch = Watch(self._runner.new_stem().parent, call, reach, path, self._mode.as_written)
        # Where export itself fails, Dynamo's graphs may still hold the operator that it fails at.
        exports = compiles and self._mode.exports and (self._failure.graphs or self._failure.stage != "exporting")
        compiler = self._mode.at("exporting").compiler if exports else DYNAMO.compiler
        mode = Mode("watching", f"compile_suite.shrinking.{adapter}", compiler, arguments=(watch,), compiles=compiles)
        self._engine.watch(self._program, self._cell.device, mode)
        return watch

    def _run(self, alteration: Alteration) -> Result:
        if alteration not in self._results:
            mode = _altered(self._mode, alteration)
            self._results[alteration] = self._engine.run_as(self._cell, self._program, mode)
        return self._results[alteration]

    def _fails(self, alteration: Alteration) -> bool:
        return self._symptom.shows_in(self._run(alteration))

    def _agrees(self, alteration: Alteration) -> bool:
        result = self._run(alteration)
        raises_alike = result.outcome is Outcome.INVALID and result.uncheckable  # a program that eager rejects
        return (result.outcome.agrees or raises_alike) and result.graphs > 0


def _altered(mode: Mode, alteration: Alteration) -> Mode:
    own_generator = mode.own_generator and _altered(mode.own_generator, alteration)
    adapter = "compile_suite.shrinking.altering:Altered"
    return replace(mode, adapter=adapter, arguments=(mode, alteration), own_generator=own_generator)


def _first_needed(items: Sequence[Item], cures: Callable[[Sequence[Item]], bool]) -> Item | None:
    """The last of the shortest beginning that cures, by bisection."""
    if not items or not cures(items):
        return None
    too_few, enough = 0, len(items)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if cures(items[:middle]) else (middle, enough)
    return items[enough - 1]
