"""Records the outermost calls that tests make into a package, without changing what those calls do."""

from __future__ import annotations

import inspect
import io
import sys
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.sources.replay import copying
from compile_suite.sources.replay.calls import Call, Recorded
from compile_suite.sources.replay.fingerprint import Fingerprint
from compile_suite.sources.replay.package import Member, Package, qualified
from compile_suite.sources.replay.trampoline import reroute

_CALLERS_TO_CHECK = 8
_AUTOCAST_DEVICES = ("cpu", "cuda")


class _Depth(threading.local):
    inside = False


class Recorder:
    def __init__(self, package: Package, limit: int, max_bytes: int) -> None:
        self.test = ""  # the running test; nothing is recorded outside one
        self._package, self._max_bytes = package, max_bytes
        self._recorded = Recorded(limit)
        self._depth = _Depth()
        self._names: dict[Any, str] = {}
        package.watch(self._instrument)

    def finish(self) -> Recorded:
        recorded = self._recorded
        recorded.modules = self._package.all_module_names()
        recorded.imported = {module.__name__ for module in self._package.imported_modules()}
        recorded.path = list(sys.path)
        return recorded

    def _instrument(self, module: types.ModuleType) -> None:
        for member in self._package.members(module):
            if member.function not in self._names:
                self._names[member.function] = member.name
                if isinstance(member.function, type):
                    member.function.__call__ = self._hook(member, member.function.__call__)  # type: ignore[method-assign]
                elif inspect.isfunction(member.function):
                    reroute(member.function, lambda original, member=member: self._hook(member, original))  # type: ignore[misc]
            if "._" not in module.__name__.removeprefix(self._package.name):
                self._recorded.public.add(self._names[member.function])

    def _hook(self, member: Member, original: Callable[..., Any]) -> Callable[..., Any]:
        depth, reached = self._depth, self._recorded.reached
        caller = 2 if member.target.names else 1  # past the trampoline, where there is one

        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if torch.compiler.is_compiling() or not self.test:
                return original(*args, **kwargs)
            reached.add(member.name)
            if depth.inside or self._called_by_package(sys._getframe(caller)):
                return original(*args, **kwargs)
            depth.inside = True
            try:
                return self._record(member, original, args, kwargs)
            finally:
                depth.inside = False

        return hook

    def _called_by_package(self, frame: types.FrameType | None) -> bool:
        """Constructors and private functions have no hook, so look at who is calling."""
        for _ in range(_CALLERS_TO_CHECK):
            if frame is None or frame.f_code.co_filename.startswith("<doctest"):  # it has its module's globals
                break
            if self._package.owns(frame.f_globals.get("__name__")):
                return True
            frame = frame.f_back
        return False

    def _record(self, member: Member, original: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        recorded = self._recorded
        recorded.called.add(member.name)
        name = self._name_of(member, args)
        modes = _modes()
        fingerprint = _fingerprint((args, kwargs, modes, member.target.module, member.target.names))
        if fingerprint is None or fingerprint.traced or torch.jit.is_tracing():
            recorded.not_recorded["made under a tracer, or with arguments that cannot be read"] += 1
            return original(*args, **kwargs)

        def copy_if_wanted() -> tuple[Any, Call] | None:
            rank = (fingerprint.nbytes > self._max_bytes, fingerprint.digest())
            if not recorded.wants(name, rank, self.test):
                return None
            payload, problem = self._copy(_without_defaults(original, args, kwargs), modes, fingerprint.nbytes)
            return rank, Call(self.test, member.target, fingerprint.device, payload, problem)

        copy = copy_if_wanted() if fingerprint.tensors else None
        try:
            result = original(*args, **kwargs)
        except BaseException:
            recorded.not_recorded["that raised in the test"] += 1
            raise
        if not fingerprint.tensors:
            if not (made := _fingerprint(result)) or not made.tensors:
                recorded.without_tensors.add(name)
                recorded.not_recorded["with no tensor in the arguments or the result"] += 1
                return result
            copy = copy_if_wanted()  # a factory shows only in its result
        recorded.seen += 1
        if copy:
            recorded.keep(name, *copy)
        return result

    def _name_of(self, member: Member, args: Any) -> str:
        """An inherited method goes by the name of the class that the test used."""
        names = member.target.names
        if args and len(names) != 1:
            kind, method = type(args[0]), names[-1] if names else "__call__"
            inherits = getattr(kind, method, None) is member.function or not names
            if inherits and self._package.owns(kind.__module__):
                return f"{qualified(kind)}.{method}"
        return member.name

    def _copy(self, arguments: tuple[Any, Any], modes: Any, estimate: int) -> tuple[bytes, str]:
        """One ``torch.save`` of everything, which keeps shared storage, strides and ``requires_grad``."""
        buffer = io.BytesIO()
        if estimate <= self._max_bytes:
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    torch.save((*arguments, modes), buffer, pickle_module=copying, pickle_protocol=4)
            except Exception as error:
                return b"", f"its arguments cannot be copied: {type(error).__name__}: {str(error)[:200]}"
        if (size := max(estimate, buffer.tell())) > self._max_bytes:
            return b"", f"its arguments exceed --compile-replay-bytes: {size} > {self._max_bytes}"
        return buffer.getvalue(), ""


def _fingerprint(value: Any) -> Fingerprint | None:
    try:
        return Fingerprint(value)
    except Exception:
        return None


def _modes() -> tuple[bool, torch.dtype, list[tuple[str, torch.dtype]]]:
    autocasts = [
        (kind, torch.get_autocast_dtype(kind)) for kind in _AUTOCAST_DEVICES if torch.is_autocast_enabled(kind)
    ]
    return torch.is_grad_enabled(), torch.get_default_dtype(), autocasts


def _without_defaults(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A trampoline passes defaults on, and a copy of a sentinel would no longer be that sentinel."""
    code, defaults = function.__code__, function.__defaults__ or ()
    first = code.co_argcount - len(defaults)
    kwargs = {
        name: value for name, value in kwargs.items() if (function.__kwdefaults__ or {}).get(name, kwargs) is not value
    }
    if len(args) > code.co_argcount or code.co_posonlyargcount > first:
        return args, kwargs
    optional = zip(code.co_varnames[first:], args[first:], defaults, strict=False)
    return args[:first], {**{name: value for name, value, default in optional if value is not default}, **kwargs}
