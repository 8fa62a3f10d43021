"""What a copy of a script's call needs beyond that of a test's."""

from __future__ import annotations

import functools
import inspect
import io
import operator
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch._dynamo import trace_rules
from torch._dynamo.eval_frame import OptimizeContext, OptimizedModule
from torch._library.custom_ops import CustomOpDef
from torch.utils import _pytree as pytree

from compile_suite.recording.copying import Copier, Later
from compile_suite.sources.script.interception import compiled_behind
from compile_suite.standalone.copies import Restorer
from compile_suite.standalone.settings import own_settings

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
_CONFIGS = ("torch._dynamo.config", "torch._functorch.config", "torch._inductor.config")
_THE_HARNESSES = ("compile_threads", "fallback_random", "fx_graph_remote_cache", "enable_remote_autograd_cache")
_HIDING = ("suppress_errors",)


class ScriptCopier(Copier):
    modules: ClassVar[set[str]] = set()  # those that copies have named
    notes: ClassVar[dict[str, None]] = {}  # how the last copy differs from what it copied

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        self.modules.add(str(getattr(value if issubclass(kind, type) else kind, "__module__", "")))
        if kind is OptimizedModule and isinstance(value.dynamo_ctx, OptimizeContext):
            compiled = compiled_behind(value.forward)
            return _compiling(value, value._orig_mod, compiled.settings if compiled else own_settings(value))
        if kind is type(_compiling) and (compiled := compiled_behind(value)):
            return _compiling(value, compiled.plain, compiled.settings)
        if issubclass(kind, torch.nn.parallel.DistributedDataParallel):
            self.notes["not replayed: DistributedDataParallel; the module inside it is checked by itself"] = None
            return Restorer.undistributed, (id(value), value.module)
        if issubclass(kind, CustomOpDef):
            return _operator(value)
        if kind in _LOCKS:
            return operator.methodcaller(_LOCKS[kind]), (threading,)
        is_file = issubclass(kind, (io.TextIOWrapper, io.BufferedWriter)) and value not in (sys.stdout, sys.stderr)
        if is_file and (value.closed or value.writable()):
            return Restorer.same, (id(value), open, (os.devnull, "w" if kind is io.TextIOWrapper else "wb"))
        return super().reducer_override(value)


def _compiling(value: object, plain: Any, settings: dict[str, Any]) -> Any:
    key = (id(value), id(getattr(plain, "__self__", plain)))
    return Restorer.same, (key, functools.partial(torch.compile, **settings), (plain,))


def _operator(definition: Any) -> Any:
    """One of an imported module is registered by importing that again. One of the script's must be defined anew."""
    home, name = definition._init_fn.__module__, definition._init_fn.__name__
    if home != "__main__" and getattr(sys.modules.get(home), name, None) is definition:
        return getattr, (sys.modules[home], name)
    written = [
        arg.name for arg in definition._opoverload._schema.arguments if arg.alias_info and arg.alias_info.is_write
    ]
    parts = (definition._abstract_fn, definition._backward_fn, definition._setup_context_fn)
    arguments = (definition._qualname, definition._init_fn, written, definition._schema)
    return Restorer.operator, arguments, parts, None, None, Restorer.complete_operator


def changed_variables(first_environment: dict[str, str]) -> dict[str, str]:
    """They are kept apart from the copies, which a repro script carries. A replay has folders of its own."""
    changed = {name: value for name, value in os.environ.items() if first_environment.get(name) != value}
    return {name: value for name, value in changed.items() if not name.endswith(("_CACHE_DIR", "TMPDIR"))}


def preparations() -> list[Callable[[], object]]:
    """Calls that bring a new process to where the script has brought its own. Making one again does no harm."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    calls: list[Any] = [
        functools.partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()),
        functools.partial(torch.use_deterministic_algorithms, deterministic, warn_only=warn_only),
    ]
    # Torch knows these by identity, and the script's are copies.
    for value in list(vars(sys.modules["__main__"]).values()):
        if inspect.isfunction(value) and value.__module__ == "__main__" and trace_rules.is_callable_allowed(value):
            calls.append(functools.partial(torch.compiler.allow_in_graph, value))
    nodes = {kind: node for kind, node in pytree.SUPPORTED_NODES.items() if kind.__module__ == "__main__"}
    return [*calls, _updating(pytree, "SUPPORTED_NODES", nodes)]


def _updating(module: object, table: str, entries: dict[Any, Any]) -> Callable[[], object]:
    """The table is that of the process which restores the copy."""
    return functools.partial(operator.methodcaller("update", entries), Later(getattr, module, table))


def compiler_configs(notes: dict[str, None]) -> dict[str, Any]:
    """What the script has changed in the compiler's configuration."""
    configs = {}
    for module in (module for module in _CONFIGS if module in sys.modules):
        changed = sys.modules[module]._get_dict(skip_default=True)
        configs[module] = {name: value for name, value in changed.items() if name not in (*_THE_HARNESSES, *_HIDING)}
        for name in (name for name in _HIDING if changed.get(name)):
            notes[f"not passed on: {module}.{name}, which would hide the compiler's errors"] = None
    return configs
