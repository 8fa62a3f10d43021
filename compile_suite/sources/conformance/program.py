"""A conformance cell as a source, and the programs that check its samples."""

from __future__ import annotations

import base64
import functools
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from compile_suite.execution.engine import Engine
from compile_suite.isolation.messages import Request, request
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Cell, Mode, Origin, Outcome, Policy, Result
from compile_suite.model.samples import ERRORS, NETWORKS, Packed, Plan, Subject
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.conformance.search import Search
from compile_suite.sources.source import Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver


@dataclass(frozen=True, kw_only=True)
class SampleOrigin(Origin):
    function: str
    data: str  # in base64
    settings: list[str]
    support: str
    contiguous: bool = False
    beside: list[dict[str, Any]] = field(default_factory=list)  # the further samples of its graph, in these fields

    @property
    def samples(self) -> tuple[Packed, ...]:
        shared: dict[str, Any] = {"settings": tuple(self.settings), "support": self.support}
        return tuple(
            Packed("", it["function"], base64.b64decode(it["data"]), contiguous=it["contiguous"], **shared)
            for it in (vars(self), *self.beside)
        )


@dataclass(frozen=True, kw_only=True)
class Conformance(Source[SampleOrigin]):
    """Without samples it stands for the whole cell. With some, it is the program that calls them in one region."""

    name = "conformance"
    policy = Policy.GAPS
    origin_type = SampleOrigin

    subject: Subject
    flags: tuple[str, ...] = ()  # for the rerun command, as NAME=VALUE
    samples: tuple[Packed, ...] = ()

    def loading(self) -> Request[None]:
        return request(_load, "" if self.subject.written else self.subject.family)

    def body(self, driver: Driver) -> None:
        from compile_suite.standalone.samples import check_draws, check_samples

        first = self.samples[0]
        if first.support:
            check_draws(driver, first.function, first.data, first.support)
        else:
            settings = [*first.settings, *["exported"] * self.is_exported]
            check_samples(driver, [(it.function, it.data) for it in self.samples], settings)

    def exact_strides(self) -> tuple[str, ...]:
        shared = len(self.samples) > 1
        return tuple(f"out[{n}]" if shared else "out" for n, sample in enumerate(self.samples) if sample.contiguous)

    def origin(self) -> SampleOrigin:
        first, *others = (
            {"function": it.function, "data": base64.b64encode(it.data).decode(), "contiguous": it.contiguous}
            for it in self.samples
        )
        shared: dict[str, Any] = {"settings": [*self.samples[0].settings], "support": self.samples[0].support}
        return SampleOrigin(**{**shared, **first}, beside=others)

    def rerun(self, mode: Mode, device: str) -> list[str]:
        flags = (f"scenario={self.scenario}", *self.choosing(mode), f"device={device}", *self.flags)
        return ["compile-suite", "run", *(f"--{flag}" for flag in flags)]

    @classmethod
    def write_out(cls, origin: SampleOrigin, focus: Focus) -> Written:
        draws = f"check_draws(driver, *SAMPLES[0], {origin.support!r})"
        settings = origin.settings + ["exported"] * origin.is_exported
        focused, run = focus.through_driver(
            draws if origin.support else f"check_samples(driver, SAMPLES, {settings!r})"
        )
        samples = (f"({it['function']!r}, base64.b64decode({it['data']!r}))" for it in (vars(origin), *origin.beside))
        return Written(run=run, definitions=[f"SAMPLES = [{', '.join(samples)}]", focused])

    @classmethod
    def restored(cls, cell: Cell, origin: SampleOrigin) -> Conformance:
        subject = Subject(cell.family, "", "", written=(origin.function,) * (cell.family == NETWORKS))
        kind = _Refused if cell.variant.endswith(ERRORS) else Conformance
        return kind(scenario=cell.scenario, family=cell.family, subject=subject, samples=origin.samples)

    @classmethod
    def is_the_users(cls, origin: SampleOrigin) -> bool:
        return False

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        started, cell, subject = time.monotonic(), self.cell(mode, device), self.subject
        if not subject.is_taken:
            result = engine.unrun(cell, Outcome.SKIP, f"eager's {subject.name} does not take {subject.dtype}")
            result.uncheckable, result.rerun = True, ""
            result.leave_unchecked(f"not checked, since {result.message}")
            return result
        kind = _Refused if subject.aspect == ERRORS else Conformance

        def run(samples: tuple[Packed, ...], beneath: bool) -> Result:
            return engine.run(cell, kind(**{**vars(self), "samples": samples}), beneath)

        try:
            plan = _planned(engine, subject, gradients=mode.compiler.owed.gradients and not self.variation.forward_only)
        except Lost as lost:
            return engine.unrun(cell, Outcome.INVALID, f"its samples cannot be made: {lost}")
        alone = bool(subject.aspect) or self.variation.every_backward  # which sets outputs against each other
        result = Search(engine.unrun(cell, Outcome.PASS, ""), run).through(plan.samples, alone)
        if kind is _Refused and result.outcome.agrees:  # torch leaves it to eager to raise
            result.outcome, result.message, result.escaped_ops = Outcome.PASS, "", []
        if result.outcome in (Outcome.SKIP, Outcome.FALLBACK):
            result.leave_unchecked(f"not checked, since {result.message}")
        result.leave_unchecked(*plan.unchecked)
        result.options, result.seconds = plan.options, round(time.monotonic() - started, 3)
        return result


class _Refused(Conformance):
    """Calls that eager raises at."""

    expects_errors = True


@functools.lru_cache(maxsize=1)  # the modes of a row follow each other
def _planned(engine: Engine, subject: Subject, gradients: bool) -> Plan:
    program = Conformance(scenario="", family="", subject=subject)
    try:
        return engine.ask(program, request(_plan, subject, True, gradients))
    except Broken:
        raise
    except Lost as lost:
        plan = engine.ask(program, request(_plan, subject, False, gradients))
        plan.unchecked.append(f"not varied: the options that no sample varies, since with them in eager {lost}")
        return plan


def core_operators() -> Request[dict[str, str]]:
    return request(_core_operators)


def _core_operators() -> dict[str, str]:
    from compile_suite.conformance import core

    return core.core_operators()


def _load(family: str) -> None:
    from compile_suite.conformance.planning import load_database

    if family:
        load_database(family)


def _plan(subject: Subject, varies: bool, gradients: bool) -> Plan:
    from compile_suite.conformance.planning import plan

    return plan(subject, varies, gradients)
