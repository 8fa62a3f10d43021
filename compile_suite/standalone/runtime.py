"""The main part of a repro script: it runs eager and compiled, and looks at the one thing that was seen to differ."""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import gc
import importlib
import json
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from compile_suite.standalone.compiler import caching_in, compiler_settings, is_compiler_failure
from compile_suite.standalone.run import END, Call, Driver, Names, Step
from compile_suite.standalone.settings import (
    for_backend,
    merged_settings,
    one_backend,
    truly_eager,
    without_own_compile,
)


class Reached(BaseException):
    """Ends the program at the place of interest, with what was seen there."""


class ScriptDriver(Driver):
    def __init__(self, case: dict[str, Any], backend: Any) -> None:
        super().__init__(torch.device(case["device"]), case["dropped"], case["draw_seed"], case["variation"])
        self.case, self.backend = case, backend
        self.related: dict[str, Names] = {}

    def compile(self, function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
        if self.backend in (None, "", "own"):
            return function
        function, own = without_own_compile(function)
        settings, _ = for_backend(self.backend, merged_settings(own, options), self.case["options"])
        return torch.compile(function, backend=self.backend, **settings)

    def make(self, call: Call) -> tuple[Any, Any]:
        with contextlib.nullcontext() if call.compiled is call.function else one_backend():
            return super().make(call)

    def look(self, step: Step, state: Names, outputs: Names) -> Names:
        names = {"torch": torch, **state, **outputs}
        if "fn.__self__" in names:
            names["fn"] = types.SimpleNamespace(__self__=names["fn.__self__"])
        if any(step.label == where for where, _ in self.case["related"]):
            self.related[step.label] = names
        if step.label == self.case["where"]:
            raise Reached({"sees": self.fact(names) if self.case["path"] else "a return"})
        return names

    def raised(self, step: Step, error: BaseException, state: Names | None = None) -> None:
        if state and self.case["path"] in state:
            self.look(step, state, {})
        if step.label in (self.case["where"], END.label):
            traceback.print_exc()
            bases = [base.__name__ for base in type(error).__mro__]
            raise Reached({"raises": bases[0], "bases": bases, "by_compiler": is_compiler_failure(error)}) from None

    def differentiable(self, backward: Step, seen: Names) -> dict[str, torch.Tensor]:
        outputs = {path: eval(path, seen) for path in self.case["outputs"].get(backward.label, [])}
        return {path: output for path, output in outputs.items() if output.requires_grad}

    def fact(self, names: dict[str, Any]) -> Any:
        kind = self.case["kind"]
        value = eval(self.case["path"], names)
        others = [eval(path, self.related[label]) for label, path in self.case["related"]]
        if kind == "identity":
            return [value is other for other in others]
        if not isinstance(value, torch.Tensor):
            if isinstance(value, float) or (hasattr(value, "__array__") and self.case["gap"] is not None):
                return torch.tensor(value, dtype=torch.float64)
            if hasattr(value, "__dict__") and not isinstance(value, dict):
                return type(value).__name__, sorted(name for name in vars(value) if "dynamo" not in name)
            if isinstance(value, (list, tuple, dict)):
                return type(value).__name__, [str(key) for key in value] if isinstance(value, dict) else len(value)
            return repr(value)
        facts = {
            "alias": lambda: [value.untyped_storage() is other.untyped_storage() for other in others],
            "attached": lambda: value.grad_fn is not None,
            "coalesced": lambda: value.is_coalesced(),
            "offset": lambda: [value.data_ptr() - other.data_ptr() for other in others],
            "signed_zero": lambda: (value.signbit() & (value == 0)).tolist(),
            "stride": lambda: value.stride(),
            "structure": lambda: type(value).__name__,
        }
        if kind in facts or kind in ("dtype", "shape", "device", "layout", "requires_grad"):
            return facts[kind]() if kind in facts else str(getattr(value, kind))
        return value.detach().to_dense().cpu().clone()


def observe(case: dict[str, Any], program: Callable[[Driver], object], backend: Any) -> dict[str, Any]:
    driver = ScriptDriver(case, backend)
    try:
        try:
            driver.execute(lambda: program(driver))
        except Exception as error:
            driver.raised(END, error)
    except Reached as reached:
        return reached.args[0]
    return {"sees": "a return"}


def agree(case: dict[str, Any], eager: dict[str, Any], compiled: dict[str, Any]) -> bool:
    if "raises" in eager or "raises" in compiled:
        alike = eager.get("raises") in compiled.get("bases", [])
        return alike and (eager["by_compiler"] or not compiled["by_compiler"])
    first, second = eager["sees"], compiled["sees"]
    if isinstance(first, torch.Tensor) != isinstance(second, torch.Tensor):
        return False
    if not isinstance(first, torch.Tensor):
        return bool(first == second)
    # Half of the difference that was seen: rounding stays below it, and the fault does not.
    atol = float("1e30" if case["gap"] is None else case["gap"]) / 2
    rtol, atol = (0.05, 0.0) if case["kind"] == "small_value" else (0.0, atol)
    wide = torch.complex128 if first.is_complex() else torch.float64
    return first.shape == second.shape and torch.allclose(second.to(wide), first.to(wide), rtol, atol, equal_nan=True)


def main(case: dict[str, Any], program: Callable[[Driver], object], confine: Any = None) -> int:
    """Exit status 0 means that compiled agrees with eager. ``confine`` is given the only folder to write to."""
    from torch._inductor.runtime.cache_dir_utils import default_cache_dir

    parser = argparse.ArgumentParser()
    parser.add_argument("--bisect", action="store_true", help="name the part of Inductor that is at fault")
    parser.add_argument("--findings", metavar="FILE", type=Path, help="write what happened here, as JSON")
    parser.add_argument("--eager", metavar="FILE", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--fill", metavar="CACHES", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", metavar="FOLDER", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    del sys.argv[1:]
    sys.path.append(os.getcwd())
    for module in case["imports"]:
        importlib.import_module(module)
    os.makedirs(default_cache_dir(), exist_ok=True)  # a confined process can still remove a folder from there
    own = tempfile.TemporaryDirectory(dir=default_cache_dir()) if not arguments.scratch else None
    with own or contextlib.nullcontext(arguments.scratch) as scratch:
        if confine:
            confine(scratch, variables={"TRITON_CACHE_DIR": os.path.join(scratch, "triton")})
        return compare_runs(case, program, arguments, scratch)


def compare_runs(case: dict[str, Any], program: Callable[[Driver], object], arguments: Any, scratch: str) -> int:
    again = [sys.executable, sys.argv[0], f"--scratch={scratch}"]
    if arguments.eager:
        with truly_eager():
            arguments.eager.write_bytes(pickle.dumps(observe(case, program, None)))
        return 0
    backend = pkgutil.resolve_name(case["backend"]) if ":" in case["backend"] else case["backend"]
    if arguments.fill:
        with compiler_settings(aligns_draws=case["draw_seed"] is None), caching_in(arguments.fill):
            observe({**case, "where": END.label, "path": ""}, program, backend)
        return 0
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # dump_traceback_later can itself segfault on a busy thread
    subprocess.run([*again, "--eager", f"{scratch}/eager"], check=True)  # so that the two runs share no state
    eager = pickle.loads(Path(scratch, "eager").read_bytes())

    def report(**findings: Any) -> None:
        if arguments.findings:
            arguments.findings.write_text(json.dumps(findings), "utf-8")

    def compiled_agrees() -> bool:
        torch.compiler.reset()
        gc.disable()  # some failures come and go with the timing of a collection
        print(f"running compiled, with an alarm in {case['timeout']:g} s", flush=True)
        report(started=True)
        signal.setitimer(signal.ITIMER_REAL, case["timeout"])
        with tempfile.TemporaryDirectory(dir=scratch) as caches, caching_in(caches):
            if case["variation"] == "warm":
                subprocess.run([*again, "--fill", caches], check=False)
            compiled = observe(case, program, backend)
        signal.setitimer(signal.ITIMER_REAL, 0)
        for name, seen in (("eager", eager), ("compiled", compiled)):
            print(f"{name}:", f"raises {seen['raises']}" if "raises" in seen else seen["sees"])
        agrees = agree(case, eager, compiled)
        report(started=True, agrees=agrees, error_type=compiled.get("raises", ""))
        return agrees

    with compiler_settings(aligns_draws=case["draw_seed"] is None):
        if arguments.bisect:
            report(culprit=bisect(compiled_agrees))
            return 0
        agrees = compiled_agrees()
    print(f"torch {torch.__version__}:", "compiled agrees with eager" if agrees else "compiled differs from eager")
    return 0 if agrees else 1


def bisect(agrees: Callable[[], bool]) -> str:
    from torch._inductor.compiler_bisector import CompilerBisector

    found = CompilerBisector.do_bisect(agrees)
    parts = [found.backend, found.subsystem, found.debug_info] if found else ["no failure"]
    culprit = ", ".join(dict.fromkeys(" ".join(str(part).split()) for part in parts if part))
    print("bisected:", culprit)
    return culprit
