"""Runs a program in eager and compiled, and looks at the one thing that compile-suite saw differ."""

import contextlib
import faulthandler
import functools
import gc
import os
import pickle
import pkgutil
import re
import signal
import subprocess
import sys
import tempfile
import traceback
from typing import Any

import torch

from compile_suite.standalone.shared import backpropagate, captured_by, leaves_behind, seed_everything


class Reached(BaseException):
    """Ends the program at the place of interest, with what was seen there."""


def is_compiler_failure(error: BaseException) -> bool:
    from_compiler = type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
    return from_compiler and type(error).__name__ != "TorchRuntimeError"


class Run:
    def __init__(self, case: dict[str, Any], backend: Any) -> None:
        self.case, self.backend, self.device = case, backend, torch.device(case["device"])
        self.calls = self.observations = 0
        self.seen: dict[str, dict[str, Any]] = {}

    def compile(self, fn: Any = None, **options: Any) -> Any:
        if fn is None:
            return functools.partial(self.compile, **options)
        if self.backend != "inductor":
            options = {name: value for name, value in options.items() if name not in ("mode", "options")}
        compiled = torch.compile(fn, backend=self.backend, **options) if self.backend else fn
        run = self

        class Region:
            def __getattr__(self, name: str) -> Any:
                return getattr(fn, name)

            def __call__(self, *args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling():
                    return fn(*args, **kwargs)
                run.calls += 1
                with run.step(
                    f"call {run.calls}", fn=fn, args=args, kwargs=kwargs, leaves=leaves_behind(args)
                ) as names:
                    names["out"] = compiled(*args, **kwargs)
                return names["out"]

        return Region()

    def observe(self, *values: Any, **named: Any) -> None:
        self.observations += 1
        with self.step(f"observation {self.observations}", values=values, **named):
            pass

    @contextlib.contextmanager
    def raises(self, expected: Any, match: str = "") -> Any:
        try:
            yield
        except expected as error:
            if is_compiler_failure(error) or not re.search(match, str(error)):
                raise
        else:
            raise AssertionError(f"did not raise {expected}")

    def call_and_backpropagate(self, region: Any, args: Any, kwargs: Any, context: Any) -> None:
        with contextlib.suppress(Exception):
            with context:
                region(*args, **kwargs)
            label, names = f"call {self.calls} backward", self.seen[f"call {self.calls}"]
            outputs = {path: eval(path, names) for path in self.case["outputs"].get(label, [])}
            with self.step(label, **names):
                backpropagate({path: output for path, output in outputs.items() if output.requires_grad})

    @contextlib.contextmanager
    def step(self, label: str, /, **names: Any) -> Any:
        self.seen[label] = names = {"torch": torch, **names}
        try:
            yield names
        except Exception as error:
            if label not in (self.case["where"], "the end"):
                raise
            traceback.print_exc()
            bases = [] if is_compiler_failure(error) else [base.__name__ for base in type(error).__mro__]
            raise Reached({"raises": type(error).__name__, "bases": bases}) from None
        if label == self.case["where"]:
            raise Reached({"sees": self.look(names) if self.case["path"] else "a return"})

    def look(self, names: dict[str, Any]) -> Any:
        kind = self.case["kind"]
        if "fn" in names:
            names["captured"] = captured_by(names["fn"])
        value = eval(self.case["path"], names)
        others = [eval(path, self.seen[label]) for label, path in self.case["related"]]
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
            "signed_zero": lambda: (value.signbit() & (value == 0)).tolist(),
            "stride": lambda: value.stride(),
            "structure": lambda: type(value).__name__,
        }
        if kind in facts or kind in ("dtype", "shape", "device", "layout", "requires_grad"):
            return facts[kind]() if kind in facts else str(getattr(value, kind))
        return value.detach().to_dense().cpu().clone()


def observe(case: dict[str, Any], program: Any, backend: Any) -> dict[str, Any]:
    seed_everything()
    run = Run(case, backend)
    try:
        with run.step("the end") as names:
            names["returned"] = program(run)
    except Reached as reached:
        return reached.args[0]
    return {"sees": "a return"}


def agree(case: dict[str, Any], eager: dict[str, Any], compiled: dict[str, Any]) -> bool:
    if "raises" in eager or "raises" in compiled:
        return eager.get("raises") in compiled.get("bases", [])
    first, second = eager["sees"], compiled["sees"]
    if isinstance(first, torch.Tensor) != isinstance(second, torch.Tensor):
        return False
    if not isinstance(first, torch.Tensor):
        return bool(first == second)
    # Half of the difference that was seen: rounding stays below it, and the fault does not.
    atol = float("1e30" if case["gap"] is None else case["gap"]) / 2
    wide = torch.complex128 if first.is_complex() else torch.float64
    return first.shape == second.shape and torch.allclose(first.to(wide), second.to(wide), 0, atol, equal_nan=True)


def main(case: dict[str, Any], program: Any) -> int:
    """Exit status 0 means that compiled agrees with eager."""
    if sys.argv[1:2] == ["--eager"]:
        with open(sys.argv[2], "wb") as stream:
            pickle.dump(observe(case, program, None), stream)
        return 0
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # dump_traceback_later can itself segfault on a busy thread
    with tempfile.TemporaryDirectory() as folder:  # eager gets its own process, so that the runs share no state
        subprocess.run([sys.executable, sys.argv[0], "--eager", f"{folder}/eager"], check=True)
        with open(f"{folder}/eager", "rb") as saved:
            eager = pickle.load(saved)

    from torch._functorch import config as aot_config
    from torch._inductor import config as inductor_config

    inductor_config.fallback_random = True
    inductor_config.fx_graph_cache = aot_config.enable_autograd_cache = False
    sys.path.append(os.getcwd())
    backend = pkgutil.resolve_name(case["backend"]) if ":" in case["backend"] else case["backend"]

    def compiled_agrees() -> bool:
        torch.compiler.reset()
        gc.disable()  # some failures come and go with the timing of a collection
        print(f"running compiled, with an alarm in {case['timeout']:g} s", flush=True)
        signal.setitimer(signal.ITIMER_REAL, case["timeout"])
        compiled = observe(case, program, backend)
        signal.setitimer(signal.ITIMER_REAL, 0)
        for name, seen in (("eager", eager), ("compiled", compiled)):
            print(f"{name}:", f"raises {seen['raises']}" if "raises" in seen else seen["sees"])
        return agree(case, eager, compiled)

    if "--bisect" in sys.argv:
        from torch._inductor.compiler_bisector import CompilerBisector

        found = CompilerBisector.do_bisect(compiled_agrees)
        parts = [found.backend, found.subsystem, found.debug_info] if found else ["no failure"]
        print("bisected:", ", ".join(dict.fromkeys(" ".join(str(part).split()) for part in parts if part)))
        return 0
    agrees = compiled_agrees()
    print(f"torch {torch.__version__}:", "compiled agrees with eager" if agrees else "compiled differs from eager")
    return 0 if agrees else 1
