"""A conformance cell as a source, and the programs that check its samples."""

from __future__ import annotations

import base64
import functools
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from compile_suite.execution.engine import Engine
from compile_suite.isolation.messages import Request, request
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Cell, Mode, Origin, Outcome, Policy, Result
from compile_suite.model.samples import ERRORS, NETWORKS, Packed, Subject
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
            check_samples(driver, [(it.function, it.data) for it in self.samples], first.settings)

    def exact_strides(self) -> tuple[str, ...]:
        shared = len(self.samples) > 1
        return tuple(f"out[{n}]" if shared else "out" for n, sample in enumerate(self.samples) if sample.contiguous)

    def origin(self) -> SampleOrigin:
        first = self.samples[0]  # only a sample that fails alone is reported
        data = base64.b64encode(first.data).decode()
        return SampleOrigin(
            function=first.function,
            data=data,
            settings=[*first.settings],
            support=first.support,
            contiguous=first.contiguous,
        )

    def rerun(self, mode: Mode, device: str) -> list[str]:
        flags = (f"scenario={self.scenario}", *self.choosing(mode), f"device={device}", *self.flags)
        return ["compile-suite", "run", *(f"--{flag}" for flag in flags)]

    @classmethod
    def write_out(cls, origin: SampleOrigin, focus: Focus) -> Written:
        draws = f"check_draws(driver, *SAMPLE, {origin.support!r})"
        focused, run = focus.through_driver(
            draws if origin.support else f"check_samples(driver, [SAMPLE], {origin.settings!r})"
        )
        return Written(
            run=run, definitions=[f"SAMPLE = {origin.function!r}, base64.b64decode({origin.data!r})", focused]
        )

    @classmethod
    def restored(cls, cell: Cell, origin: SampleOrigin) -> Conformance:
        data, settings = base64.b64decode(origin.data), tuple(origin.settings)
        sample = Packed("", origin.function, data, settings, contiguous=origin.contiguous, support=origin.support)
        subject = Subject(cell.family, "", "", written=(origin.function,) * (cell.family == NETWORKS))
        kind = _Refused if cell.variant.endswith(ERRORS) else Conformance
        return kind(scenario=cell.scenario, family=cell.family, subject=subject, samples=(sample,))

    @classmethod
    def is_the_users(cls, origin: SampleOrigin) -> bool:
        return False

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        started, cell = time.monotonic(), self.cell(mode, device)
        kind = _Refused if self.subject.aspect == ERRORS else Conformance

        def run(samples: tuple[Packed, ...]) -> Result:
            return engine.run(cell, kind(**{**vars(self), "samples": samples}), beneath=len(samples) == 1)

        try:
            samples, unchecked = _planned(engine, Conformance(scenario="", family="", subject=self.subject))
        except Lost as lost:
            return engine.unrun(cell, Outcome.INVALID, f"its samples cannot be made: {lost}")
        alone = bool(self.subject.aspect) or self.variation.every_backward  # which sets outputs against each other
        result = Search(engine.unrun(cell, Outcome.PASS, ""), run).through(samples, alone)
        if kind is _Refused and result.outcome.agrees:  # torch leaves it to eager to raise
            result.outcome, result.message, result.escaped_ops = Outcome.PASS, "", []
        result.leave_unchecked(*unchecked)
        result.seconds = round(time.monotonic() - started, 3)
        return result


class _Refused(Conformance):
    """Calls that eager raises at."""

    expects_errors = True


@functools.lru_cache(maxsize=1)  # the modes of a row follow each other
def _planned(engine: Engine, program: Conformance) -> tuple[list[Packed], list[str]]:
    try:
        return engine.ask(program, request(_plan, program.subject, True)), []
    except Broken:
        raise
    except Lost as lost:
        gap = f"not varied: the options that no sample varies, since with them in eager {lost}"
        return engine.ask(program, request(_plan, program.subject, False)), [gap]


def core_operators() -> Request[dict[str, str]]:
    return request(_core_operators)


def _core_operators() -> dict[str, str]:
    from compile_suite.conformance import core

    return core.core_operators()


def _load(family: str) -> None:
    from compile_suite.conformance.planning import load_database

    if family:
        load_database(family)


def _plan(subject: Subject, varies: bool) -> list[Packed]:
    from compile_suite.conformance.planning import plan

    return plan(subject, varies)
