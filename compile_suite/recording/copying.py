"""Copies a call with all that it needs. ``standalone/copies.py`` restores it."""

from __future__ import annotations

import copyreg
import functools
import inspect
import marshal
import sys
import types
import warnings
import weakref
from collections.abc import Callable
from typing import IO, Any, ClassVar

import cloudpickle
import torch
from torch.utils.hooks import RemovableHandle

from compile_suite.recording.fingerprint import span_to_keep
from compile_suite.recording.trampoline import original_code
from compile_suite.standalone.copies import Restorer

CACHED: Any = type(functools.cache(len))
_AUTOCAST_DEVICES = [
    kind
    for kind in ("cpu", "cuda", "hpu", "ipu", "maia", "mps", "mtia", "xla", "xpu")
    if torch.amp.is_autocast_available(kind)
]
# Their state is a plain selection of attributes, so their __setstate__ can take all of them.
_PLAIN_STATES = (
    getattr(object, "__getstate__", None),
    torch.nn.Module.__getstate__,
    torch.optim.Optimizer.__getstate__,
)


class Uncopyable(Exception):
    pass


class Copier(cloudpickle.Pickler):
    """It takes an object's attributes as they are, since its own pickling often leaves out what a call needs."""

    asks_objects: ClassVar[bool] = False  # whether an object's own __getstate__ is used after all
    is_importable: ClassVar[Callable[[str], bool]]  # whether replay can import a module of this name

    def reducer_override(self, value: Any) -> Any:
        kind: Any = type(value)
        if issubclass(kind, torch.Tensor):
            return self._tensor(value)
        if kind is types.FunctionType:
            return self._function(value)
        if kind is types.CodeType:  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(value),)
        if kind is CACHED and not type(self).is_importable(value.__module__):
            caching = Later(functools.lru_cache, *value.cache_parameters().values())
            return Restorer.same, ((id(value), value.__qualname__), caching, (value.__wrapped__,))
        if kind is weakref.ref:
            return Restorer.weak, (value(),)
        if _is_made_of_attributes(kind) and (not self.asks_objects or _has_plain_state(kind)):
            announce = _has_plain_state(kind) and hasattr(kind, "__setstate__")
            state = (_attributes_of(value), _slots_of(value), announce)
            return Restorer.instance, (id(value), kind), state, None, None, Restorer.fill
        return super().reducer_override(value)

    def _tensor(self, tensor: torch.Tensor) -> Any:
        make, arguments, *more = self.reduced_tensor(tensor)
        if more:  # a subclass with a way of its own
            return NotImplemented
        gradient = tensor.grad if tensor.is_leaf else None
        has_history = tensor.requires_grad and not tensor.is_leaf
        return Restorer.tensor, (id(tensor), make, arguments, has_history), gradient, None, None, Restorer.set_gradient

    def reduced_tensor(self, tensor: torch.Tensor) -> Any:
        kept = tensor
        if type(tensor) is torch.Tensor and (span := span_to_keep(tensor)):  # a batch need not bring its dataset along
            kept = tensor.detach().as_strided((span,), (1,)).clone().as_strided(tensor.shape, tensor.stride())
            vars(kept).update(vars(tensor))
            kept = kept.detach().requires_grad_() if tensor.requires_grad else kept
        return kept.__reduce_ex__(4)

    def _function(self, function: types.FunctionType) -> Any:
        if (reduced := super().reducer_override(function)) is NotImplemented:  # it is found by its name
            return reduced
        make, (_, _, *rest), (attributes, slots), _, _, set_state = reduced
        code, home = original_code(function), str(function.__globals__.get("__name__"))
        shared = getattr(sys.modules.get(home), "__dict__", None) is function.__globals__
        if importable := shared and type(self).is_importable(home):
            slots = {**slots, "__globals__": {}, "_cloudpickle_submodules": []}
        arguments = (code, Later(Restorer.globals_of, home, importable, function.__globals__.get("__package__")), *rest)
        key = (id(function), code.co_filename, code.co_firstlineno, code.co_name)
        return Restorer.same, (key, make, arguments), (attributes, slots), None, None, set_state


class Later:
    """In a copy, it stands for the result of a call that is made while restoring."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = (function, arguments)

    def __reduce__(self) -> Any:
        return self._call


class Copying:
    def __init__(self, is_importable: Callable[[str], bool]) -> None:
        settings = [{"is_importable": is_importable, "asks_objects": asks} for asks in (False, True)]
        self._writers = [
            types.SimpleNamespace(__name__="pickle", Pickler=type("Copier", (Copier,), setting)) for setting in settings
        ]

    def save(self, value: Any, file: IO[bytes]) -> None:
        """One ``torch.save`` of everything, which keeps shared storage and strides."""
        problems = []
        for writer in self._writers:
            file.seek(0)
            file.truncate()
            try:
                with warnings.catch_warnings(), torch.inference_mode(False), torch._C.DisableTorchFunction():
                    warnings.simplefilter("ignore")
                    return torch.save(value, file, writer, pickle_protocol=4)
            except Exception as error:
                problems.append(f"{type(error).__name__}: {str(error)[:200]}")
        raise Uncopyable(f"its arguments cannot be copied: {problems[0]}")


def current_modes() -> tuple[Any, ...]:
    """The arguments of ``in_modes``."""
    kinds = [*_AUTOCAST_DEVICES, torch._C._get_privateuse1_backend_name()]  # a test may yet import its device
    autocasts = [(kind, torch.get_autocast_dtype(kind)) for kind in kinds if torch.is_autocast_enabled(kind)]
    return torch.is_grad_enabled(), torch.get_default_dtype(), autocasts, torch.is_inference_mode_enabled()


def mode_slots(modes: tuple[Any, ...]) -> dict[str, Any]:
    """The modes, for a fingerprint."""
    return dict(zip(("<grad>", "<default dtype>", "<autocast>", "<inference>"), modes, strict=True))


@functools.cache
def _is_made_of_attributes(kind: Any) -> bool:
    """Whether it is written in Python throughout, and has no say in how it is made again."""
    built_in = next(base for base in kind.__mro__ if inspect.isbuiltin(vars(base).get("__new__")))
    is_python = all(base.__flags__ & copyreg._HEAPTYPE for base in kind.__mro__[:-1])  # type: ignore[attr-defined]
    has_say = kind.__reduce_ex__ is not object.__reduce_ex__ or kind.__reduce__ is not object.__reduce__
    special = kind in (object, RemovableHandle) or kind in cloudpickle.Pickler.dispatch_table
    has_fields = kind.__dictoffset__ or "__slots__" in vars(kind)
    return bool(built_in is object and is_python and has_fields and not (has_say or special))


def _has_plain_state(kind: type) -> bool:
    return getattr(kind, "__getstate__", None) in _PLAIN_STATES


def _attributes_of(value: object) -> dict[str, Any]:
    return dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}


def _slots_of(value: object) -> dict[str, Any]:
    names = copyreg._slotnames(type(value))  # type: ignore[attr-defined]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}
