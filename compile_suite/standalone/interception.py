"""Makes ``torch.compile`` return what it always does, but with each outermost call going through a listener."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch._dynamo.eval_frame import OptimizeContext, OptimizedModule, skip_code

from compile_suite.standalone.reach import is_installed
from compile_suite.standalone.settings import own_settings

MARK = "_compile_suite_compiled"
_TORCH = os.path.dirname(torch.__file__) + os.sep
_ON_THE_WAY = tuple(_TORCH + part for part in ("__init__.py", "compiler", "_dynamo/eval_frame.py", "nn/modules"))


class Compiled(NamedTuple):
    site: str
    plain: Callable[..., Any]
    real: Callable[..., Any]  # what torch made of it
    settings: dict[str, Any]
    subject: Any  # the module or function whose state matters


class Depth(threading.local):
    inside = False
    inner: set[str]  # the sites that were called inside the current call

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        self.inside, self.inner = True, set()
        try:
            yield
        finally:
            self.inside = False


class Listener(Protocol):
    depth: Depth

    def note(self, compiled: Compiled) -> None: ...

    def call(self, compiled: Compiled, called: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """``called`` is what the script holds: the compiled function or module."""


def intercept(new_listener: Callable[[], Listener], home: str, is_ours: Callable[[str], bool]) -> None:
    """The listener is made when first needed, once torch is whole. Sites name their files relative to ``home``."""
    the_listener = functools.cache(new_listener)
    wrap, initialize = OptimizeContext.__call__, OptimizedModule._initialize

    def stand_in(real: Any, plain: Any, subject: Any, called: Any) -> Any:
        if not (place := _place_that_compiles(home, is_ours)):
            return real
        compiled = Compiled(f"{_name_of(subject)} at {place}", plain, real, own_settings(real), subject)
        (listener := the_listener()).note(compiled)

        @functools.wraps(real)
        def recorded(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return plain(*args, **kwargs)
            if listener.depth.inside:  # Dynamo is on, and would compile any function that this one called
                listener.depth.inner.add(compiled.site)
                return real(*args, **kwargs)
            return listener.call(compiled, recorded if called is None else called, args, kwargs)

        skip_code(recorded.__code__)  # type: ignore[attr-defined]
        if hasattr(real, "_torchdynamo_wrapper_id"):  # so that torch unwraps it, if it is compiled again
            vars(recorded)["_torchdynamo_wrapper_id"] = id(recorded)
        setattr(recorded, MARK, (recorded, compiled))  # with itself, since functools.wraps copies it outwards
        return recorded

    def wrap_function(context: Any, function: Any) -> Any:
        real = wrap(context, function)
        if not inspect.isfunction(real) or sys._getframe(1).f_code is initialize.__code__:
            return real
        if inspect.ismethod(function) and function.__name__ == "_call_impl":  # Module.compile
            return stand_in(real, function, function.__self__, function.__self__)
        return stand_in(real, function, function, None)

    @functools.wraps(initialize)  # so that a walk through a module's class does not come into this closure
    def wrap_module(module: Any) -> None:
        initialize(module)
        if isinstance(module.dynamo_ctx, OptimizeContext):
            real = vars(module).get("_forward", module.forward)  # a lazy module has a check in front
            module.forward = stand_in(real, module._orig_mod, module._orig_mod, module)

    OptimizeContext.__call__ = wrap_function  # type: ignore[method-assign, assignment]
    OptimizedModule._initialize = wrap_module  # type: ignore[method-assign, assignment]


def compiled_behind(function: object) -> Compiled | None:
    marked, compiled = getattr(function, "__dict__", {}).get(MARK, (None, None))
    return compiled if marked is function else None


def _name_of(subject: Any) -> str:
    while isinstance(subject, (functools.partial, torch.nn.parallel.DistributedDataParallel)):
        subject = subject.func if isinstance(subject, functools.partial) else subject.module
    name = getattr(subject, "__name__" if inspect.isbuiltin(subject) else "__qualname__", type(subject).__name__)
    return name.rpartition("<locals>.")[2]


def _place_that_compiles(home: str, is_ours: Callable[[str], bool]) -> str:
    """The user's line, also where a library compiles on its behalf. Empty where torch compiles for itself."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    frames = [frame for frame in frames if not is_ours(file := _file(frame)) and not file.startswith(_ON_THE_WAY)]
    if not frames or _file(frames[0]).startswith(_TORCH):
        return ""
    frame = next((frame for frame in frames if not is_installed(_file(frame))), frames[0])
    relative = os.path.relpath(_file(frame), home)
    return f"{os.path.basename(relative) if relative.startswith(os.pardir) else relative}:{frame.f_lineno}"


def _file(frame: types.FrameType) -> str:
    return frame.f_code.co_filename
