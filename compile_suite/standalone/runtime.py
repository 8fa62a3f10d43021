"""What only scripts use: a small driver, and ways to get an answer out of a run."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.standalone.compiler import uncompiled
from compile_suite.standalone.run import Call, Names, Region


class Seen(BaseException):
    """Ends the program at the value that differs."""


class ScriptRun:
    """It stands for ``run``. A call is its function, that compiled, its args and its kwargs."""

    calls = observations = depth = 0

    def __init__(self, compiler: Callable[..., Any], device: str) -> None:
        self.compiler, self.device = compiler, torch.device(device)

    def compile(self: Any, function: Any = None, /, **keywords: Any) -> Any:
        if function is None:
            return functools.partial(self.compile, **keywords)
        compiled = self.compiler(function, **keywords)
        return Region(self, function, lambda *given: (function, compiled, *given))  # type: ignore[arg-type]

    def result_of(self, call: Call) -> Any:
        self.depth += 1
        try:
            return call[1](*call[2], **call[3])
        finally:
            self.depth -= 1

    def is_inside(self) -> bool:
        return self.depth > 0

    def raises(self, expected: Any, match: str = "") -> Any:
        return unittest.TestCase().assertRaisesRegex(expected, match or "^")


class ScriptDriver(ScriptRun):
    """For a program that is no scenario. The script adds ``call``, which also makes each backward."""

    left_out: tuple[int, ...] = ()  # the calls that eager cannot make
    without_backward: tuple[int, ...] = ()
    makes_extras = True

    def region(self, function: Any, keywords: Names) -> Callable[[Any, Names], Call]:
        return functools.partial(Call, function, self.compiler(function, **keywords), keywords=keywords)

    def attempt(
        self: Any, call: Call, more: Any = dict, context: Any = None, extra: bool = False, backward: Any = None
    ) -> None:
        if extra and (self.calls + 1 in self.left_out or not self.makes_extras):
            return self.pass_over(1)
        with contextlib.suppress(Exception, SystemExit):
            with context or contextlib.nullcontext():
                result = self.call(call, more)
            if callable(backward):
                backward(result)

    def differentiate(self, number: int, backward: Callable[[], Names]) -> bool:
        return backward() is not None

    def pass_over(self, calls: int) -> None:
        self.calls += calls

    def describe(self, what: str) -> None:
        pass

    def left_out_the_last_call(self) -> bool:
        return self.calls in (*self.left_out, *self.without_backward)


def in_another_process(run: Callable[[Any], Any]) -> Any:
    """Eager's answer. The two runs must share no state."""
    if answer := os.environ.pop("REPRO_ANSWER", ""):
        with open(int(answer), "wb") as stream:
            pickle.dump(run(uncompiled), stream)
        sys.exit()
    with tempfile.TemporaryFile() as file:
        variables = {**os.environ, "REPRO_ANSWER": str(file.fileno())}
        subprocess.run([sys.executable, sys.argv[0]], env=variables, pass_fds=[file.fileno()], check=True)
        file.seek(0)
        return pickle.load(file)


def load_file(path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location("target", path)
    sys.modules["target"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["target"])
    return sys.modules["target"]


def numbers_of(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return pickle.loads(pickle.dumps(value))
    dtype = torch.float64 if value.is_floating_point() else value.dtype
    return torch.empty(value.shape, dtype=dtype, device="cpu").copy_(value.detach().to_dense().cpu())


def outline(value: Any) -> Any:
    if isinstance(value, (list, tuple, dict)):
        return type(value).__name__, [*map(str, value)] if isinstance(value, dict) else len(value)
    if hasattr(value, "__dict__"):
        return type(value).__name__, sorted(name for name in vars(value) if "dynamo" not in name)
    return repr(value)


def ending(error: BaseException) -> str:
    """Dynamo has a class of its own for an operator's error that it meets while tracing."""
    return f"raises {type(error).__name__.replace('TorchRuntimeError', 'RuntimeError')}"
