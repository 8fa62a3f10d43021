"""One run of a program in one mode, inside a child process."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compile_suite.comparison.differences import compare, unequal_paths
from compile_suite.comparison.snapshot import Observer
from compile_suite.comparison.trace import Trace
from compile_suite.devices.capabilities import missing_for_ranks, missing_requirement
from compile_suite.eager.base import Adapter
from compile_suite.execution.driver import NoRoom, RecordingDriver, Stopped
from compile_suite.execution.effects import JOURNAL, effects_of
from compile_suite.execution.jobs import Job, Recording, Surroundings, graph_caches_of
from compile_suite.execution.rank_status import Reporter, become, wait_for_the_others
from compile_suite.files.room import no_room, refusing_full_disk
from compile_suite.files.secrets import known_secrets
from compile_suite.model import Mode, Refusal
from compile_suite.model.comparison import Comparison, Rules, Witnesses
from compile_suite.model.point import END, Point
from compile_suite.standalone.compiler import caching_in
from compile_suite.standalone.ranks import join_ranks
from compile_suite.standalone.run import Invalid


def record(job: Job) -> Recording:
    """Run the program, save its trace, and compare that with the reference if there is one."""
    if job.surroundings:
        enter(job.surroundings)
    device, options, is_reference = torch.device(job.device), job.program.options, job.mode.is_reference
    if is_reference and (missing := missing_requirement(device, options.requires, options.memory_gib)):
        return Recording(skip=missing)
    if job.rank and (missing := missing_for_ranks(device, job.rank.count)):
        return Recording(skip=missing)
    reporter = enter_rank(job) if job.rank else None
    adapter = _standing(job.mode, job.cache)[0] if job.home else job.mode.start(job.cache, bool(options.ops))
    lasting = job.home / job.stem.name if job.home else job.stem
    reference = Trace.load(job.reference) if job.reference else None
    observer = Observer(
        job.stem, adapter.readable, adapter.draws, adapter.steps, job.keeping, reference, keeps=adapter.keeps
    )
    driver = RecordingDriver(job, adapter, observer, reference)
    if job.program.confined:
        from compile_suite.standalone.confinement import CONFINEMENT

        CONFINEMENT[-1].begin_run(lasting.with_name("copies"), job.stem.with_suffix(JOURNAL), lambda: driver.calls)
    recording = Recording(
        evidence=adapter.evidence,
        traits=adapter.traits,
        extras=driver.extras,
        made_up=driver.made_up,
        operators=adapter.operators.at_any_depth,
    )
    try:
        with (
            _settings_restored(),
            caching_in(job.graph_caches or graph_caches_of(lasting)),
            contextlib.nullcontext() if job.home else adapter.watching(),
        ):
            driver.execute()
    except (Refusal, KeyboardInterrupt):
        raise
    except NoRoom as full:
        raise no_room(full.args[0]) from None
    except Stopped:
        recording.stopped = len(observer.trace.observations)
    except Invalid as invalid:
        recording.invalid, recording.call, recording.uncheckable = str(invalid), invalid.call, invalid.uncheckable
    except BaseException as error:
        if is_reference and type(error).__name__ == "Skipped":  # pytest.skip and importorskip
            recording.skip = str(error) or "the scenario called pytest.skip"
        driver.raised(END, error)
        recording.exception = None if job.surroundings else error
    if job.rank and reporter and not (driver.left_the_ranks or recording.invalid):
        reporter.end()
        # A script's other ranks may be outside what is checked, and learn of the end only when this one leaves.
        wait_for_the_others(job.rank, 1 if job.program.joins_ranks else math.inf)
    if job.home:
        recording.evidence, recording.sequence = adapter.news()
    with refusing_full_disk():
        trace = observer.finish()
    if is_reference and not recording.invalid:  # in another mode, it is a difference from eager
        recording.invalid = next(_unreadable(trace), "")
    if reference:
        eager, compiled = (trace, reference) if job.judges_reference else (reference, trace)
        recording.comparison = compare(eager, compiled, job.rules)
    recording.is_whole = observer.file.is_whole
    _note_errors(recording, trace, driver.extra_points, job.program.expects_errors)
    recording.observed, recording.differentiated = _summary(trace), trace.differentiated
    recording.backwards = len({step.point.call for step in trace.observations if step.point.backward})
    recording.calls = len({step.point.call for step in trace.observations} - {0})
    recording.unchecked, recording.effects = list(driver.unchecked), effects_of(job.stem)
    recording.secrets = known_secrets(sys.argv[1:] if job.surroundings else ())
    return recording


def enter_rank(job: Job) -> Reporter:
    assert job.rank
    if job.program.confined:
        from compile_suite.standalone.confinement import CONFINEMENT

        CONFINEMENT[-1].admit_only_ranks(str(job.stem.with_name("copies")))
    reporter = become(job.rank)
    if not job.program.joins_ranks:
        join_ranks(torch.device(job.device).type)
    return reporter


@functools.cache
def _standing(mode: Mode, cache: Path) -> tuple[Adapter, contextlib.ExitStack]:
    adapter, for_good = mode.start(cache), contextlib.ExitStack()
    for_good.enter_context(adapter.watching())
    return adapter, for_good


def _unreadable(trace: Trace) -> Iterator[str]:
    for step in trace.observations:
        for path, node in step.nodes.items():
            if node.failed:
                yield f"{path} cannot be copied at {step.label}: {node.uncompared}"


def _note_errors(recording: Recording, trace: Trace, extra_points: set[Point], expects_errors: bool) -> None:
    failed = [step for step in trace.observations if step.raised]
    fatal = [step for step in failed if step.point == END]
    added = [step for step in failed if step.point.call in recording.extras or step.point in extra_points]
    recording.failed_extras = {step.label: str(step.raised) for step in added}
    # A scenario says which errors it expects. Anything else has no way to.
    unexpected = fatal if expects_errors else [step for step in failed if step.label not in recording.failed_extras]
    if unexpected and not recording.invalid:
        first = unexpected[0]
        recording.unexpected, recording.call = f"{first.label}: {first.raised}", first.point.call
        recording.uncheckable = not any(step.raised and step.raised.is_exhaustion for step in unexpected)
    blamed = {difference.where for difference in recording.comparison.red}
    shown = fatal or [step for step in failed if step.label in blamed] or unexpected
    recording.traceback = next((step.raised.traceback for step in shown if step.raised), "")


def judge(reference: Path, actual: Path, rules: Rules, witnesses: Witnesses | None) -> Comparison:
    return compare(Trace.load(reference), Trace.load(actual), rules, witnesses)


def unequal_at_first(first: Path, second: Path) -> frozenset[str]:
    return unequal_paths(Trace.load(first).observations[0], Trace.load(second).observations[0])


def enter(surroundings: Surroundings) -> None:
    """Take on what the fixtures did to the client's process, on top of what imports did to this one."""
    os.chdir(surroundings.directory)
    os.environ.update(surroundings.variables)
    for name in surroundings.unset:
        os.environ.pop(name, None)


@contextlib.contextmanager
def _settings_restored() -> Iterator[None]:
    dtype = torch.get_default_dtype()
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        torch.set_default_dtype(dtype)


def _summary(trace: Trace) -> list[str]:
    """How many tensors of each dtype and shape were compared."""
    counts: collections.Counter[str] = collections.Counter()
    for step in trace.observations:
        if step.raised:
            counts["an error"] += 1
        for node in step.nodes.values():
            shape: Any = node.facts.get("shape")
            if shape is not None and node.listed:
                layout = "" if node.facts.get("layout", "strided") == "strided" else f"{node.facts['layout']} "
                sizes = ",".join("?" if size is None else str(size) for size in shape)
                counts[f"{layout}{node.facts['dtype']}[{sizes}]"] += 1
    return [name if count == 1 else f"{name} x{count}" for name, count in sorted(counts.items())]
