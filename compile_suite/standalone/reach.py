"""What a call reaches besides its arguments."""

from __future__ import annotations

import collections
import contextlib
import dis
import enum
import functools
import inspect
import itertools
import os
import re
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

import torch

DATA_SOURCES = (torch.utils.data.Dataset, torch.utils.data.DataLoader)  # too large to look into at each call
_PLAIN = (type(None), int, float, complex, str, bytes, torch.dtype, torch.device)
_CONTAINERS = {dict, collections.OrderedDict, set, list, tuple}
_LEAVES = (*_PLAIN, torch.Tensor, types.ModuleType)
# Generated code, as for a dataclass, has a name in angle brackets.
_INSTALLED = ("<", *(os.path.dirname(str(module.__file__)) + os.sep for module in (inspect, torch)))
_DYNAMOS = re.compile(r"dynamo|_compiled_call_impl")
_MOST_OBJECTS = 200_000

_SWITCHES = (
    "torch.is_grad_enabled()",
    "torch.get_default_dtype()",
    "torch.is_inference_mode_enabled()",
    "torch.are_deterministic_algorithms_enabled()",
    "torch.backends.cuda.flash_sdp_enabled()",
    "torch.backends.cuda.math_sdp_enabled()",
    "torch.backends.cuda.mem_efficient_sdp_enabled()",
    "torch.backends.cuda.cudnn_sdp_enabled()",
    "torch._C._autograd._saved_tensors_hooks_is_enabled()",
    "torch._C._is_fwd_grad_enabled()",
    "torch._C._is_torch_function_enabled()",
    "torch.autograd.forward_ad._current_level",
    "torch._C._functorch.get_dynamic_layer_stack_depth()",
    "torch._C._len_torch_function_stack()",
)
_AUTOCAST_SWITCHES = (
    "torch.is_autocast_enabled({!r})",
    "torch.get_autocast_dtype({!r})",
    "torch.is_autocast_cache_enabled()",
    # How many blocks are open, which has no getter. Cast weights are forgotten only when it falls to 0.
    "(torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1]",
)


class Reach:
    """A walk from a callable and its arguments, through containers, objects and the code of the user's file.

    ``captured`` has what a snapshot of those would not show: the variables of closures, default arguments, globals,
    the attributes of classes, and the objects behind methods. ``objects`` has all that was met.
    """

    def __init__(self, function: Any, args: Any) -> None:
        self.captured: dict[str, Any] = {}
        self.objects: list[Any] = [function]
        self._home = ""  # the file whose globals count: that of the first function which is not installed
        self._seen = {id(function)}
        self._walk(0)  # the callable first, since it decides the file
        walked = len(self.objects)
        self._meet(args)
        self._walk(walked)
        self.captured = {name: self.captured[name] for name in sorted(self.captured)}

    def _walk(self, start: int) -> None:
        for item in itertools.islice(self.objects, start, _MOST_OBJECTS):  # it grows meanwhile
            with contextlib.suppress(Exception):  # any object may lie about, such as a dead proxy
                self._meet(self._parts(item))

    def _meet(self, items: Iterable[Any]) -> None:
        for item in items:
            is_empty = type(item) in _CONTAINERS and not item  # a module has a dozen
            if not (is_empty or isinstance(item, _LEAVES) or id(item) in self._seen):
                self._seen.add(id(item))
                self.objects.append(item)

    def _parts(self, item: Any) -> Iterable[Any]:
        if inspect.ismethod(item):
            owner = {} if item is self.objects[0] else {f"{item.__name__}.__self__": item.__self__}
            return [item.__func__, item.__self__, *self._capture(owner)]
        if inspect.isfunction(item):
            return self._capture(self._variables(item))
        if inspect.isclass(item):
            members = (it.__func__ if type(it) in (classmethod, staticmethod) else it for it in vars(item).values())
            methods = [member for member in members if type(member) is types.FunctionType]
            return [*methods, *item.__bases__, *self._capture(self._class_attributes(item, methods))]
        if isinstance(item, functools.partial):
            return [item.func, *item.args, *item.keywords.values()]
        parts = [*item.values()] if isinstance(item, dict) else [*item] if isinstance(item, (list, tuple)) else []
        is_foreign = type(item).__module__.startswith(("torch.", "logging")) or isinstance(item, DATA_SOURCES)
        if is_foreign and not isinstance(item, torch.nn.Module):
            return parts
        attributes = getattr(item, "__dict__", {})
        return [type(item), *parts, *(part for name, part in attributes.items() if _is_its_own(name))]

    def _capture(self, variables: dict[str, Any]) -> Iterable[Any]:
        for name, value in variables.items():
            is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
            if not is_code and not (name in self.captured and self.captured[name] is value):
                free = (name if number == 1 else f"{name} #{number}" for number in itertools.count(1))
                self.captured[next(other for other in free if other not in self.captured)] = value
        return variables.values()

    def _variables(self, function: Any) -> dict[str, Any]:
        if hasattr(function, "__wrapped__"):  # as under torch.vmap
            return {"__wrapped__": function.__wrapped__}
        code = function.__code__
        if is_installed(code.co_filename):
            return {}
        self._home = self._home or code.co_filename
        variables = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not assigned yet
                variables[name] = cell.cell_contents
        last = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, default in (*[*last][::-1], *(function.__kwdefaults__ or {}).items()):
            if not isinstance(default, (*_PLAIN, tuple)):
                variables[name] = default
        names = _globals_in(code) if code.co_filename == self._home else ()
        return variables | {name: function.__globals__[name] for name in names if name in function.__globals__}

    def _class_attributes(self, kind: type, methods: list[Any]) -> dict[str, Any]:
        files = [method.__code__.co_filename for method in methods]
        files += [getattr(sys.modules.get(kind.__module__), "__file__", None) or "<none>"]
        if (all(map(is_installed, files)) and not kind.__module__.endswith("main__")) or issubclass(kind, enum.Enum):
            return {}
        members = {name: member for name, member in vars(kind).items() if not name.startswith("__")}
        stateful = (torch.Tensor, torch.nn.Module, list, dict, int, float)
        return {f"{kind.__name__}.{name}": member for name, member in members.items() if isinstance(member, stateful)}


@functools.lru_cache(maxsize=4096)
def _is_its_own(attribute: object) -> bool:
    return not _DYNAMOS.search(str(attribute))


@functools.lru_cache(maxsize=4096)
def _globals_in(code: types.CodeType) -> tuple[str, ...]:
    codes = [code]
    for outer in codes:  # it grows meanwhile
        codes += [constant for constant in outer.co_consts if inspect.iscode(constant)]
    return tuple(step.argval for it in codes for step in dis.get_instructions(it) if step.opname.endswith("_GLOBAL"))


@functools.cache
def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(_INSTALLED)


def reachable(function: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], dict[str, Any]]:
    """Made before a call, it gives the further roots to observe after it."""
    given = (*args, *kwargs.values())
    behind = leaves_behind(given)
    return lambda: {"captured": Reach(function, given).captured, "leaves": behind}


def leaves_behind(args: Any = (), nodes: Any = ()) -> list[torch.Tensor]:
    """The tensors that receive the gradients of arguments which are not leaves themselves, or of nodes of autograd."""
    nodes = [*nodes, *(value.grad_fn for value in args if isinstance(value, torch.Tensor))]
    seen: dict[Any, None] = {}
    for node in nodes:
        if node is not None and node not in seen:
            seen[node] = None
            nodes += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def state_of(function: Any) -> dict[str, Any]:
    if inspect.ismethod(function):
        return {"fn.__self__": function.__self__}
    return {} if inspect.isroutine(function) or inspect.isclass(function) else {"fn": function}


def global_state(device: torch.device) -> dict[str, Any]:
    autocast = _AUTOCAST_SWITCHES if torch.amp.is_autocast_available(device.type) else ()
    expressions = (*_SWITCHES, *(expression.format(device.type) for expression in autocast))
    return {expression: evaluate(expression, {"torch": torch}) for expression in expressions}


def evaluate(path: str, names: dict[str, Any]) -> Any:
    """The value that a snapshot knows by this path."""
    return eval(_compiled(path), names)


@functools.lru_cache(maxsize=4096)
def _compiled(path: str) -> types.CodeType:
    return compile(path, "<path>", "eval")
