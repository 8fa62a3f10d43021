"""What a script has set in its process, as calls and values that bring another process to the same place."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import random
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy
import torch
from torch._dynamo import trace_rules
from torch.utils import _pytree as pytree

from compile_suite.recording.copying import Later
from compile_suite.sources.script.variables import is_importable

_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
_THE_HARNESSES = ("compile_threads", "fallback_random", "fx_graph_remote_cache", "enable_remote_autograd_cache")
_HIDING = ("suppress_errors",)
_READ_BY_TORCH = re.compile(r"(PY)?TORCH|ATEN|CUDA|CUBLAS|CUDNN|NVIDIA|HIP|ROCR|TRITON|OMP|MKL|(ONE)?DNN")
# Each has a getter and a setter in torch._C. The older switches of TF32 come first, since they set the newer ones too.
_SWITCHES = {
    **{f"_get_{name}": f"_set_{name}" for name in ("float32_matmul_precision", "cudnn_allow_tf32", "cudnn_enabled")},
    **{f"_get_{name}": f"_set_{name}" for name in ("cudnn_deterministic", "cudnn_benchmark", "mkldnn_enabled")},
    **{f"_get_{name}_sdp_enabled": f"_set_sdp_use_{name}" for name in ("flash", "math", "mem_efficient", "cudnn")},
}
_PRECISIONS = [("generic", "all")]
_PRECISIONS += [(backend, kind) for backend in ("cuda", "mkldnn") for kind in ("all", "matmul", "conv", "rnn")]


def changed_variables(first_environment: dict[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """They are kept apart from the copies, which a repro script carries. A replay has folders of its own."""
    changed = {name: value for name, value in now.items() if first_environment.get(name) != value}
    return {name: value for name, value in changed.items() if not name.endswith(("_CACHE_DIR", "TMPDIR"))}


def read_by_torch(variables: dict[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in variables.items() if _READ_BY_TORCH.match(item[0])))


def preparations(device: str) -> list[Callable[[], object]]:
    """Making one again does no harm."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    calls: list[Any] = [functools.partial(torch._C._set_deterministic_algorithms, deterministic, warn_only=warn_only)]
    for getter, setter in _SWITCHES.items():
        with contextlib.suppress(RuntimeError):  # an older switch cannot be read once a newer one disagrees
            calls.append(functools.partial(getattr(torch._C, setter), getattr(torch._C, getter)()))
    for names in _PRECISIONS:
        precision = torch._C._get_fp32_precision_getter(*names)
        calls.append(functools.partial(torch._C._set_fp32_precision_setter, *names, precision))
    if (default := torch.get_default_device()).type != "cpu":
        calls.append(functools.partial(torch.set_default_device, default))
    # Torch knows these by identity, and the script's are copies.
    for value in list(vars(sys.modules["__main__"]).values()):
        if inspect.isfunction(value) and not is_importable(value.__module__) and trace_rules.is_callable_allowed(value):
            calls.append(functools.partial(torch.compiler.allow_in_graph, value))
    nodes = {kind: node for kind, node in pytree.SUPPORTED_NODES.items() if not is_importable(kind.__module__)}
    return [*calls, _updating(pytree, "SUPPORTED_NODES", nodes), *_generators(device)]


def generator_states(device: str) -> list[torch.Tensor]:
    module: Any = torch.get_device_module(device)
    return [torch.get_rng_state(), *([module.get_rng_state()] if hasattr(module, "get_rng_state") else [])]


def _generators(device: str) -> list[Callable[[], object]]:
    setters = (torch.set_rng_state, getattr(torch.get_device_module(device), "set_rng_state", None))
    states: list[Any] = [*zip(setters, generator_states(device), strict=False)]
    states += [(Later(getattr, random, "setstate"), random.getstate())]
    states += [(Later(getattr, numpy.random, "set_state"), numpy.random.get_state(legacy=False))]
    return [Later(functools.partial, setter, state) for setter, state in states]  # type: ignore[misc]


def _updating(module: object, table: str, entries: dict[Any, Any]) -> Callable[[], object]:
    """The table is that of the process which restores the copy."""
    return functools.partial(operator.methodcaller("update", entries), Later(getattr, module, table))


def compiler_configs() -> dict[str, Any]:
    """What the script has changed in the compiler's configuration."""
    configs = {}
    for module in (module for module in _CONFIGS if module in sys.modules):
        changed = sys.modules[module]._get_dict(skip_default=True)
        configs[module] = {name: value for name, value in changed.items() if name not in (*_THE_HARNESSES, *_HIDING)}
    return configs
