"""Finds the outermost calls that tests make into a package, without changing what those calls do."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.files.secrets import known_secrets
from compile_suite.model import patterns
from compile_suite.recording.trampoline import reroute
from compile_suite.sources.replay.calls import Caps, Recorded, Target
from compile_suite.sources.replay.keeper import Keeper
from compile_suite.sources.replay.package import Member, Package, qualified

_CALLERS_TO_CHECK = 8
_MOST_WRAPPERS = 8
_PLUMBING = ("torch.", "compile_suite.")  # such as Module.__call__, between a test and the package


class _Depth(threading.local):
    inside = False


class Recorder:
    def __init__(self, package: Package, caps: Caps, max_bytes: int, excluded: tuple[str, ...] = ()) -> None:
        self._package = package
        self._recorded = Recorded(caps)
        self._keeper = Keeper(package, self._recorded, max_bytes)
        self._is_excluded = functools.cache(lambda name: any(patterns.covers(pattern, name) for pattern in excluded))
        self._depth = _Depth()
        self._names: dict[Any, str] = {}
        package.watch(self._instrument)

    def begin(self, test: str) -> None:
        """With no test, nothing is recorded."""
        self._keeper.begin(test)

    def finish(self) -> Recorded:
        recorded = self._recorded
        recorded.excluded |= set(filter(self._is_excluded, recorded.public))
        recorded.modules = self._package.all_module_names()
        recorded.imported = {module.__name__ for module in self._package.imported_modules()}
        recorded.places, recorded.sources = self._keeper.lines.places(), self._keeper.lines.sources()
        recorded.path, recorded.secrets = list(sys.path), known_secrets()
        return recorded

    def _instrument(self, module: types.ModuleType) -> None:
        self._keeper.switches.watch(module)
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
        depth, recorded, keeper = self._depth, self._recorded, self._keeper
        caller = 2 if member.target.names else 1  # past the trampoline, where there is one

        def hook(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if torch.compiler.is_compiling() or not keeper.test:
                return original(*args, **kwargs)
            recorded.reached.add(member.name)
            if depth.inside:
                return original(*args, **kwargs)
            is_method = bool(args) and len(member.target.names) != 1
            wrappers = _own_wrappers(args[0], member.target.names[-1]) if is_method and member.target.names else []
            if not (place := self._place_in_test(sys._getframe(caller), wrappers)):
                return original(*args, **kwargs)
            recorded.called.add(member.name)
            name = self._name_of(member, args[0]) if is_method else member.name
            # A wrapper with parameters of its own may have passed on other arguments than it was given.
            passes_on = wrappers and not any(code.co_argcount for code in wrappers)
            target = Target("", member.target.names[-1:]) if passes_on else member.target
            depth.inside = True
            try:
                if self._is_excluded(name):
                    recorded.excluded.add(name)
                    recorded.not_recorded["of an excluded callable"] += 1
                    return original(*args, **kwargs)
                return keeper.call(name, target, (place, is_method and id(args[0])), original, args, kwargs)
            finally:
                depth.inside = False

        return hook

    def _place_in_test(self, frame: types.FrameType | None, wrappers: list[types.CodeType]) -> object:
        """Where the call was made, or None if the package made it. Constructors and private functions have no hook."""
        place = None
        for _ in range(_CALLERS_TO_CHECK):
            if frame is None or frame.f_code.co_filename.startswith("<doctest"):  # it has its module's globals
                break
            module = frame.f_globals.get("__name__")
            if frame.f_code not in wrappers:
                if self._package.owns(module):
                    return None
                if not place and not str(module).startswith(_PLUMBING):
                    place = (frame.f_code, frame.f_lasti)
            frame = frame.f_back
        return place or "elsewhere"

    def _name_of(self, member: Member, instance: object) -> str:
        """An inherited method goes by the name of the class that the test used."""
        names = member.target.names
        kind, method = type(instance), names[-1] if names else "__call__"
        # Torch wraps the step of each class of optimizer.
        inherits = not names or member.function in _wrapped(getattr(kind, method, None))
        return f"{qualified(kind)}.{method}" if inherits and self._package.owns(kind.__module__) else member.name


def _wrapped(function: Any) -> list[Any]:
    """The function, and those that it wraps."""
    chain: list[Any] = []
    while inspect.isfunction(function) and len(chain) < _MOST_WRAPPERS:
        chain.append(function)
        function = vars(function).get("__wrapped__")
    return chain


def _own_wrappers(instance: object, method: str) -> list[types.CodeType]:
    """The code of what the instance has put around a method of its class."""
    with contextlib.suppress(AttributeError, KeyError):
        own = object.__getattribute__(instance, "__dict__")[method]
        own = own.func if isinstance(own, functools.partial) else own
        return [function.__code__ for function in _wrapped(own.__func__ if inspect.ismethod(own) else own)]
    return []
