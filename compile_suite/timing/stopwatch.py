"""A target in eager and in one mode, in a process that has only torch's own settings.

Importing the compiler is a part of what compiling costs, so this module must not do it ahead.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pkgutil
import random
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compile_suite.model import Refusal
from compile_suite.model.cost import Conditions
from compile_suite.standalone.accelerators import as_current
from compile_suite.standalone.check import calls_of
from compile_suite.standalone.exporting import Exported
from compile_suite.standalone.run import seed_everything
from compile_suite.standalone.settings import (
    merged_settings,
    one_backend,
    settings_for,
    truly_eager,
    without_own_compile,
)
from compile_suite.timing import memory
from compile_suite.timing.agreement import gap_between, most_allowed
from compile_suite.timing.intervals import Pair
from compile_suite.timing.plan import Plan, Sample
from compile_suite.timing.workload import Side, Workload

_BLOCK_SECONDS = 0.02  # long beside the clock and a cold cache, and short beside the moods of a machine
_QUIET_ROUNDS = 2  # CUDA graphs are recorded in the round after the compile, and replayed in the next
_MORE_ROUNDS, _MORE_SECONDS = 20, 0.5  # if they are cheap, for a backend that compiles only after some calls


class Stopwatch:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._coin, device = plan, random.Random(), torch.device(plan.device)
        self._for_good = contextlib.ExitStack()
        self._for_good.enter_context(as_current(device))
        self._keywords = plan.target.compile_keywords() | dict.fromkeys(plan.target.variation.keywords, True)
        seed_everything()
        # The calls are made outside the block, which would slow each of eager's operators.
        with device if device.type != "cpu" else contextlib.nullcontext():
            function, *given = plan.target.built()
        self.work = Workload(function, calls_of(*given), device, plan.target.variation.without_gradients)
        plain = without_own_compile(function)[0] if plan.compiles_itself and not plan.mode.as_written else function
        self.eager = Side(self.work.calls_of(plain), truly_eager if plan.compiles_itself else contextlib.nullcontext)
        self.compiled = self.eager
        self._compile_seconds, self._checksum = 0.0, self.work.checksum()
        with _blaming("eager"):
            self._latest = [self.work.seconds(self.eager), 0.0]  # for a round of each side
            self._held = [memory.held_bytes(device)] * 2
            self._latest[0] = self.work.seconds(self.eager)
        self._grows = memory.held_bytes(device) > self._held[0]

    def conditions(self) -> Conditions:
        device = self.work.device
        name = getattr(torch.get_device_module(device), "get_device_name", lambda: device.type)()
        return Conditions(
            threads=torch.get_num_threads(),
            backward=self.work.has_backward,
            accelerator="" if device.type == "cpu" else name,
            inputs=self._checksum,
            grows=self._grows,
        )

    def compile(self) -> float:
        """Returns how far the first round is from eager. With empty caches, the check has vouched for that."""
        with self._blaming_the_mode():
            expected, started = self.work.results(self.eager), time.perf_counter()
            self.compiled = self.newly_compiled()
            actual = self.work.results(self.compiled)
            self._compile_seconds = time.perf_counter() - started
            gap = gap_between(expected, actual)
            del expected, actual
            self.settle()
        self._compile_seconds = max(0, self._compile_seconds - self._latest[1])
        self._held[1] = memory.held_bytes(self.work.device)
        return gap

    def disagreement(self, first_gap: float) -> float:
        """Zero, or how far the mode now is from eager. It must show twice, since state may jump at any call."""
        with self._blaming_the_mode():
            for _ in range(2):
                earlier, expected, actual = map(self.work.results, (self.eager, self.eager, self.compiled))
                if (gap := gap_between(expected, actual)) <= most_allowed(first_gap, gap_between(earlier, expected)):
                    return 0
        return gap

    def newly_compiled(self) -> Side:
        mode, function = self.plan.mode, self.work.function
        compiler, keywords = mode.compiler, mode.compiler.with_preset(self._keywords)
        if not mode.compiles:
            return self.eager
        if mode.as_written:
            return Side(self.work.calls_of(function))
        if mode.exports:
            function, own = without_own_compile(function)
            return self._shipped(
                compiler.compile(function, merged_settings(own, keywords | {"calls": self.work.calls}))
            )
        backend: Any = compiler.backend or "inductor"
        if not mode.built_in:
            backend = pkgutil.resolve_name(backend) if ":" in backend else torch._dynamo.lookup_backend(backend)
        function, settings, _ = settings_for(function, keywords, backend, compiler.option_values)
        around = one_backend if self.plan.compiles_itself else contextlib.nullcontext
        return Side(self.work.calls_of(compiler.compile(function, settings)), around)

    def _shipped(self, region: Any) -> Side:
        """The program or package alone, without the wrapper that shows its state to the comparison."""
        assert isinstance(region, Exported)
        with self.work.block():
            program = region.prepared_for(self.work.calls[0])
        inputs = map(program.inputs, self.work.calls)
        return Side([functools.partial(program.runner, *args, **kwargs) for args, kwargs in inputs])

    def settle(self) -> None:
        """Make rounds until nothing compiles any more. What they took beyond a steady round was spent on compiling."""
        times, quiet = list[float](), 0
        while quiet < _QUIET_ROUNDS or (quiet < _MORE_ROUNDS and quiet * min(times[-quiet:]) < _MORE_SECONDS):
            before = _compiles()
            times.append(self.work.seconds(self.compiled))
            quiet = quiet + 1 if _compiles() == before else 0
        self._latest[1] = statistics.median_low(times[-quiet:])
        self._compile_seconds += max(0, sum(times) - len(times) * self._latest[1])

    def sample(self, seconds: float) -> Sample:
        """At least one pair."""
        pairs, started, waited = list[Pair](), time.perf_counter(), _waited()
        while not pairs or time.perf_counter() < started + seconds:
            for side in self._coin.sample(range(2), 2):
                self._time_a_block(side)
            pairs.append(Pair(*(latest / len(self.work.calls) for latest in self._latest)))
        return Sample(pairs, time.perf_counter() - started, _waited() - waited, self._compile_seconds)

    def _time_a_block(self, side: int) -> None:
        rounds, before = max(1, round(_BLOCK_SECONDS / self._latest[side])), _compiles()
        with self._blaming_the_mode() if side else _blaming("eager"):
            seconds = self.work.seconds(self.compiled if side else self.eager, rounds)
            if side and _compiles() != before:
                self._compile_seconds += max(0, seconds - rounds * self._latest[side])
                self.settle()
            else:
                self._latest[side] = seconds / rounds

    def peaks(self) -> tuple[int, int]:
        """In bytes: eager's, and the mode's."""
        leaked = 0 if self._grows else memory.held_bytes(self.work.device) - self._held[1]
        # An exported program's copy of the weights stands in for the model's.
        holding = self._held[0], self._held[0 if self.plan.mode.exports else 1] + leaked
        with self._blaming_the_mode():
            eager, compiled = (
                held + memory.growth_bytes(functools.partial(self.work.seconds, side), self.work.device)
                for held, side in zip(holding, (self.eager, self.compiled), strict=True)
            )
        return eager, compiled

    @contextlib.contextmanager
    def _blaming_the_mode(self) -> Iterator[None]:
        """The two share their state, so the mode may only be the first to meet its end, as in a full cache."""
        with _blaming(self.plan.mode.name):
            try:
                yield
            except Exception:
                with _blaming("eager"):
                    self.work.seconds(self.eager)
                raise


@contextlib.contextmanager
def _blaming(side: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:
        why = f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]
        raise Refusal(f"when its calls are made over and over, {side} raises {why}") from None


def _compiles() -> int:
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return sum(frames.FRAME_COMPILE_COUNTER.values()) if frames else 0


def _waited() -> float:
    """For how many seconds this process's threads have been ready to run, and had no core. Only Linux says."""
    nanoseconds = 0
    for file in Path(f"/proc/{os.getpid()}/task").glob("*/schedstat"):
        with contextlib.suppress(OSError):
            nanoseconds += int(file.read_text().split()[1])
    return nanoseconds / 1e9
