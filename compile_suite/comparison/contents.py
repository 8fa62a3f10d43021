"""What is inside a Python object. Each part is named by an expression that evaluates to it."""

from __future__ import annotations

import collections
import enum
import functools
import inspect
import io
import logging
import re
import types
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from compile_suite.standalone.reach import DATA_SOURCES
from compile_suite.standalone.run import Driver, Region, Run

_LITERALS = (type(None), bool, int, str, bytes, torch.dtype, torch.device)
_MODULE_MACHINERY = frozenset(vars(torch.nn.Module())) - {"training"}
# Dynamo leaves these on the objects that it traces.
_COMPILER_ATTRIBUTE = re.compile(
    r"_+(torch)?dynamo|_is_torch_compile|_compiled_call_impl|__composable_api|__weakref__|__dict__"
)
_OPTIMIZER_MACHINERY = re.compile(
    r"(state|param_groups|defaults|step)$|_optimizer_|_opt_called|_warned_|_zero_grad_profile_name|_step_supports_amp"
)
_TORCHS_OWN = ("torch._library", "torch.library", "torch._ops", "torch._higher_order_ops", "torch._dynamo")
_DISTRIBUTED = ("torch.distributed.", "torch._C._distributed")
_SPELLED = ("Placement", "DeviceMesh")
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


@dataclass
class Contents:
    facts: dict[str, object] = field(default_factory=dict)
    parts: list[tuple[str, Any]] = field(default_factory=list)
    uncompared: str = ""
    incidental: set[str] = field(default_factory=set)  # the parts that may differ by design
    data: set[str] = field(default_factory=set)  # those of them whose numbers may not
    later: list[tuple[str, Any]] = field(default_factory=list)  # parts that are visited last, and in no baseline


def is_immutable(value: object) -> bool:
    """Whether identity tells a caller nothing."""
    atoms = (*_LITERALS, float, complex, tuple, frozenset, enum.Enum, type, range, slice, types.ModuleType)
    return isinstance(value, atoms) or inspect.isroutine(value) or type(value).__module__ == "numpy"


def contents_of(value: Any, path: str) -> Contents:
    if isinstance(value, (*_LITERALS, enum.Enum, bytearray, range)):
        return Contents({"value": hex(value) if isinstance(value, int) and abs(value) > 2**256 else repr(value)})
    if isinstance(value, complex):
        return Contents(parts=[(f"{path}.real", value.real), (f"{path}.imag", value.imag)])
    if isinstance(value, (type, types.ModuleType, logging.Logger)):
        return Contents({"value": getattr(value, "__name__", None) or getattr(value, "name", "")})
    if inspect.ismethod(value) and isinstance(value.__self__, (torch.nn.Module, torch.optim.Optimizer)):
        return Contents(later=[(f"{path}.__self__", value.__self__)])
    if isinstance(value, Region):
        return Contents(later=[(f"{path}.__wrapped__", value.__wrapped__)])
    if isinstance(value, (Run, Driver, RemovableHandle)):  # a handle holds only a serial number
        return Contents()
    if inspect.isroutine(value) or isinstance(value, (Iterator, io.IOBase)):
        return Contents(uncompared=f"a {type(value).__name__} has no value to read")
    if isinstance(value, DATA_SOURCES):
        return Contents(uncompared="a dataset or its loader is not read")
    if isinstance(value, torch.Generator):
        return Contents(parts=[(f"{path}.get_state()", value.get_state())])
    if isinstance(value, torch.optim.Optimizer):
        return _optimizer(value, path)
    if isinstance(value, (torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)):
        return _mapping(value.state_dict(), f"{path}.state_dict()")
    if isinstance(value, torch.nn.Module) and "_orig_mod" in value._modules:  # the rest is Dynamo's machinery
        return Contents(parts=[(f"{path}._orig_mod", value._modules["_orig_mod"])])
    if isinstance(value, torch.nn.parallel.DistributedDataParallel):
        return Contents(parts=[(f"{path}.module", value.module)])
    if kind := _distributed_kind(value):  # its own state is names, caches and streams
        return Contents({"value": repr(value)} if kind in _SPELLED else {})
    if isinstance(value, torch.nn.Module):
        return _module(value, path)
    if isinstance(value, functools.partial):
        parts = [(f"{path}.args", value.args), (f"{path}.keywords", value.keywords)]
        return Contents(parts=parts, later=[(f"{path}.func", value.func)] if not inspect.isfunction(value.func) else [])
    if type(value).__module__.startswith(_TORCHS_OWN) and not isinstance(value, (Mapping, list, tuple, BaseException)):
        return Contents()  # such as an operator's definition, whose caches compiling fills
    return _container_or_object(value, path)


def _distributed_kind(value: object) -> str:
    kinds = (it for it in type(value).__mro__ if it.__module__.startswith(_DISTRIBUTED))
    return "" if isinstance(value, (torch.nn.Module, tuple)) else "".join([it.__name__ for it in kinds][-1:])


def _container_or_object(value: Any, path: str) -> Contents:
    found = Contents()
    if isinstance(value, Mapping):
        found = _mapping(value, path)
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        found.parts = [(f"{path}.{name}", item) for name, item in zip(value._fields, value, strict=True)]
    elif isinstance(value, (list, tuple, collections.deque)):
        found = Contents({"length": len(value)}, [(f"{path}[{index}]", item) for index, item in enumerate(value)])
    elif isinstance(value, (set, frozenset)):
        found.facts = {"length": len(value), "value": str(sorted(repr(item) for item in value if _is_literal(item)))}
        found.uncompared = "" if all(map(_is_literal, value)) else "the objects in a set have no order to pair them by"
    elif isinstance(value, BaseException):
        found.parts = [(f"{path}.args", value.args)]
    elif not hasattr(value, "__dict__") and not _slots(value):
        text = repr(value)
        opaque = _ADDRESS.search(text)
        return (
            Contents(uncompared=f"the type {type(value).__name__} is opaque") if opaque else Contents({"value": text})
        )
    attributes = _attributes(value)
    if type(value).__module__.startswith("torch") and hasattr(value, "__enter__"):
        # Such as autocast, which notes what to restore on itself. Dynamo restores it in another way.
        attributes = {name: item for name, item in attributes.items() if not name.startswith("prev")}
    if isinstance(value, Mapping):  # such as a model's output, which holds each item twice
        attributes = {name: item for name, item in attributes.items() if all(item is not p for _, p in found.parts)}
    if attributes or not (found.facts or found.parts):
        private = _private_by_design(value, attributes)
        found.facts["attributes"] = sorted({*attributes} - private)
        found.parts += [(_attribute_path(path, name), attributes[name]) for name in sorted(attributes)]
        found.incidental = {_attribute_path(path, name) for name in private}
    return found


def _private_by_design(owner: object, attributes: Mapping[str, Any]) -> set[str]:
    """A class that asks whether it is being compiled may keep other private notes when it is."""
    private = {name for name in attributes if name.startswith("_")}
    kind: type = type(owner)
    return private if private and _asks_whether_compiling(kind) else set()


@functools.cache
def _asks_whether_compiling(kind: type) -> bool:
    classes = [base for base in kind.__mro__ if base.__module__.partition(".")[0] != "torch"]
    members = [getattr(member, "fget", member) for base in classes for member in vars(base).values()]
    codes = [inspect.unwrap(member).__code__ for member in members if inspect.isfunction(member)]
    return any(re.search(r"is_\w*compiling", name) for code in codes for name in code.co_names)


def _is_literal(value: object) -> bool:
    return isinstance(value, (*_LITERALS[:5], float)) or (type(value) is tuple and all(map(_is_literal, value)))


def _mapping(mapping: Mapping[Any, Any], path: str) -> Contents:
    keys, parts = [], []
    for index, (key, item) in enumerate(mapping.items()):
        spelled = _is_literal(key) or isinstance(key, enum.Enum)
        keys.append(repr(key) if spelled else type(key).__name__)
        parts.append((f"{path}[{key!r}]" if _is_literal(key) else f"list({path}.values())[{index}]", item))
    return Contents({"keys": f"[{', '.join(keys)}]"}, parts)


def _slots(value: object) -> list[str]:
    classes = [base for base in type(value).__mro__ if "__slots__" in vars(base)]
    return [name for base in classes for name, slot in vars(base).items() if inspect.ismemberdescriptor(slot)]


def _attributes(value: object) -> dict[str, Any]:
    found = dict(getattr(value, "__dict__", {}))
    found.update({name: getattr(value, name) for name in _slots(value) if hasattr(value, name)})
    return {str(name): item for name, item in found.items() if not _COMPILER_ATTRIBUTE.match(str(name))}


def _attribute_path(path: str, name: str) -> str:
    return f"{path}.{name}" if name.isidentifier() else f"getattr({path}, {name!r})"


def _module(module: torch.nn.Module, path: str) -> Contents:
    members = {name: item for name, item in _attributes(module).items() if name not in _MODULE_MACHINERY}
    private = _private_by_design(module, members)
    members.update({**module._parameters, **module._buffers, **module._modules})
    indexed = isinstance(module, (torch.nn.Sequential, torch.nn.ModuleList))
    positions = {name: index for index, name in enumerate(module._modules) if indexed and name.isdigit()}
    parts = [
        (f"{path}[{positions[name]}]" if name in positions else _attribute_path(path, name), members[name])
        for name in sorted(members)
    ]
    incidental = {_attribute_path(path, name) for name in private}
    return Contents({"attributes": sorted({*members} - private)}, parts, incidental=incidental)


def _optimizer(optimizer: torch.optim.Optimizer, path: str) -> Contents:
    parts = []
    # Dynamo adds the key "capturable" to each group, by design.
    for number, group in enumerate(optimizer.param_groups):
        parts += [
            (f"{path}.param_groups[{number}][{name!r}]", group[name]) for name in sorted(group) if name != "capturable"
        ]
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    for number, parameter in enumerate(parameters):
        state = optimizer.state.get(parameter, {})
        parts += [(f"{path}.state_dict()['state'][{number}][{name!r}]", state[name]) for name in sorted(state)]
    later = [(_attribute_path(path, name), item) for name, item in sorted(_own_attributes(optimizer).items())]
    later += [(f"{path}.state[{key!r}]", item) for key, item in optimizer.state.items() if _is_literal(key)]
    return Contents({"keys": sorted(name.removeprefix(path) for name, _ in parts)}, parts, later=later)


def _own_attributes(optimizer: torch.optim.Optimizer) -> dict[str, Any]:
    """Those that its class or its user added, which ``state_dict`` and pickling both leave out."""
    return {name: item for name, item in _attributes(optimizer).items() if not _OPTIMIZER_MACHINERY.match(name)}


def attributes_of(tensor: torch.Tensor, path: str, inner: Collection[str]) -> Contents:
    """What was set on a tensor, such as ``main_grad``. Torch and subclasses keep caches under private names."""
    names = sorted(name for name in _attributes(tensor) if name not in inner)
    found = Contents(later=[(_attribute_path(path, name), vars(tensor).get(name)) for name in names])
    found.incidental = {_attribute_path(path, name) for name in names if name.startswith("_")}
    if type(tensor) in (torch.Tensor, torch.nn.Parameter) or not type(tensor).__module__.startswith("torch."):
        found.data = found.incidental
    return found


def is_moved_by_dynamo(path: str) -> bool:
    """On an accelerator, Dynamo moves an optimizer's step counts to the device."""
    return bool(re.search(r"\['state'\]\[\d+\]\['(step|mu_product)'\]$", path))
