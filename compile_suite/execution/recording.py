"""One run of a program in one mode, inside a child process."""

from __future__ import annotations

import collections
import contextlib
import gc
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.snapshot import Observer
from compile_suite.comparison.trace import Trace
from compile_suite.devices.capabilities import missing_requirement
from compile_suite.execution.driver import RecordingDriver
from compile_suite.execution.jobs import Job, Recording, Surroundings
from compile_suite.model import Refusal
from compile_suite.model.comparison import Comparison, Rules
from compile_suite.model.mode import Setup
from compile_suite.standalone.run import END, Invalid


def record_twice(job: Job, again: Job) -> tuple[Recording, bool]:
    """The reference, and whether a second run in this same process already repeats it, which saves a fork."""
    recording = record(job)
    if recording.skip or recording.invalid:
        return recording, True
    with _output_dropped():
        gc.collect()  # the first run's tensors may be large
        second = record(again)
    return recording, not (second.comparison.red or second.invalid)


def record(job: Job) -> Recording:
    """Run the program, save its trace, and compare that with the reference if there is one."""
    if job.surroundings:
        _enter(job.surroundings, job.stem)
    device, options, is_reference = torch.device(job.device), job.program.options, job.mode.is_reference
    if is_reference and (missing := missing_requirement(device, options.requires, options.memory_gib)):
        return Recording(skip=missing)
    adapter = job.mode.adapter(Setup(job.cache, logs_operators=bool(options.ops)))
    observer = Observer(job.stem, adapter.readable)
    driver = RecordingDriver(device, job.mode, adapter, observer)
    recording = Recording(evidence=adapter.evidence, operators=adapter.operators.at_any_depth)
    try:
        with _settings_restored(), adapter.watching():
            driver.execute(lambda: job.program.body(driver))
    except (Refusal, KeyboardInterrupt):
        raise
    except Invalid as invalid:
        recording.invalid, recording.call = str(invalid), invalid.call
    except BaseException as error:
        if is_reference and type(error).__name__ == "Skipped":  # pytest.skip and importorskip
            recording.skip = str(error) or "the scenario called pytest.skip"
        driver.raised(END, error)
        recording.exception = None if job.surroundings else error
    trace = observer.finish()
    if job.reference:
        recording.comparison = compare(Trace.load(job.reference), trace, job.rules)
    _note_errors(recording, trace, job.program.expects_errors)
    recording.observed, recording.differentiated = _summary(trace), trace.differentiated
    return recording


def _note_errors(recording: Recording, trace: Trace, expects_errors: bool) -> None:
    failed = [step for step in trace.observations if step.raised]
    fatal = [step for step in failed if step.label == END.label]
    # A scenario says which errors it expects. Anything else has no way to.
    unexpected = fatal if expects_errors else failed
    if unexpected and not recording.invalid:
        recording.unexpected, recording.call = f"{unexpected[0].label}: {unexpected[0].raised}", unexpected[0].call
    blamed = {difference.where for difference in recording.comparison.red}
    shown = fatal or [step for step in failed if step.label in blamed] or unexpected
    recording.traceback = next((step.raised.traceback for step in shown if step.raised), "")


def judge(reference: Path, actual: Path, rules: Rules, float64_runs: list[Path]) -> Comparison:
    return compare(Trace.load(reference), Trace.load(actual), rules, [Trace.load(stem) for stem in float64_runs])


def _enter(surroundings: Surroundings, stem: Path) -> None:
    """Take on what the fixtures did to the client's process, on top of what imports did to this one."""
    os.chdir(surroundings.directory)
    os.environ.update(surroundings.variables)
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(stem.parent / "inductor")


@contextlib.contextmanager
def _output_dropped() -> Iterator[None]:
    sys.stdout.flush()
    with open(os.devnull, "w") as nowhere, contextlib.ExitStack() as restore:
        for descriptor in (1, 2):
            restore.callback(os.dup2, os.dup(descriptor), descriptor)
            os.dup2(nowhere.fileno(), descriptor)
        restore.callback(sys.stdout.flush)
        yield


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
            if shape is not None:
                layout = "" if node.facts.get("layout", "strided") == "strided" else f"{node.facts['layout']} "
                sizes = ",".join("?" if size is None else str(size) for size in shape)
                counts[f"{layout}{node.facts['dtype']}[{sizes}]"] += 1
    return [name if count == 1 else f"{name} x{count}" for name, count in sorted(counts.items())]
