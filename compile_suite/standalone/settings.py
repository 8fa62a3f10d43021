"""The settings of ``torch.compile``: those that a program gave it by itself, and those that a backend can take."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

_FOR_DYNAMO = ("guard_filter_fn",)  # torch.compile takes these out of the options, so no backend sees them
_MARKS = re.compile(r"_torchdynamo_|_isolate_recompiles_id|get_compiler_config")
_COMPILES_IN_EAGER = ("_higher_order_ops", "flex_attention.py")


def innermost(callback: Any) -> Any:
    """The object that ``torch.compile`` made for its backend, inside Dynamo's wrappers."""
    # Inside DistributedDataParallel, Dynamo calls the backend through a splitter of graphs.
    callback = getattr(getattr(callback, "__self__", None), "backend_compile_fn", callback)
    while hasattr(callback, "_torchdynamo_orig_backend"):
        callback = callback._torchdynamo_orig_backend
    return callback


def is_inductor(backend: Any) -> bool:
    return isinstance(backend, torch._TorchCompileInductorWrapper)


def _keywords_of(context: Any) -> dict[str, Any]:
    """The keywords, other than defaults, that would make this context of Dynamo's again."""
    backend = innermost(context.callback)
    keywords = {"fullgraph": context.fullgraph or None, "dynamic": context._dynamic}
    if is_inductor(backend):
        keywords["options"] = dict(backend.config) or None
        if type(backend) is not torch._TorchCompileInductorWrapper:
            keywords["options"] = {**backend.config, "use_aoti": True}
    else:
        name = getattr(backend, "compiler_name", None)
        is_registered = name in torch.compiler.list_backends(exclude_tags=())
        keywords |= {"backend": name if is_registered else getattr(backend, "compiler_fn", backend)}
        keywords |= getattr(backend, "kwargs", {})
    if guard_filter := getattr(context._hooks, "guard_filter_fn", None):
        keywords["options"] = {**(keywords.get("options") or {}), "guard_filter_fn": guard_filter}
        keywords.pop("mode", None)  # torch.compile takes one or the other
    if (limit := getattr(context.callback._torchdynamo_orig_backend, "_recompile_limit", None)) is not None:
        keywords["recompile_limit"] = limit
    return {name: value for name, value in keywords.items() if value is not None}


def _context_of(function: Any) -> Any:
    """Dynamo's context, if this very function is what ``torch.compile`` returned."""
    if not inspect.isfunction(function) or function.__code__.co_name != "compile_wrapper":
        return None
    return inspect.getclosurevars(function).nonlocals.get("self")


def own_settings(function: Any) -> dict[str, Any]:
    return _unwrapped(function)[1]


def without_own_compile(function: Any) -> tuple[Any, dict[str, Any]]:
    """What a callable was before the program compiled it, and the keywords that it was compiled with."""
    if isinstance(function, torch.nn.Module) and vars(function).get("_compiled_call_impl"):  # Module.compile
        vars(function)["_dynamo_own_call"] = vars(function).pop("_compiled_call_impl")
    decorated = function
    while inspect.isfunction(decorated) and hasattr(decorated, "__wrapped__") and not _context_of(decorated):
        if _context_of(inspect.unwrap(decorated, stop=_context_of)):  # functools.wraps copied Dynamo's marks outwards
            for name in [name for name in vars(decorated) if _MARKS.match(name)]:
                delattr(decorated, name)
        decorated = decorated.__wrapped__
    return _unwrapped(function)


def _unwrapped(function: Any) -> tuple[Any, dict[str, Any]]:
    inner, context = function, None
    if isinstance(function, torch._dynamo.OptimizedModule):
        inner, context = function._orig_mod, function.dynamo_ctx
    elif isinstance(function, torch.nn.Module):
        context = _context_of(vars(function).get("_compiled_call_impl") or vars(function).get("_dynamo_own_call"))
    elif inspect.ismethod(function) and (context := _context_of(function.__func__)):
        inner = types.MethodType(vars(function.__func__)["_torchdynamo_orig_callable"], function.__self__)
    elif context := _context_of(function):
        inner = function._torchdynamo_orig_callable
    if not callable(getattr(context, "callback", None)):  # not compiled, or under torch.compiler.disable
        return function, {}
    return inner, _keywords_of(context)


def merged_settings(own: dict[str, Any], asked: dict[str, Any]) -> dict[str, Any]:
    """The program's own keywords under those of the cell, without the backend, which the mode chooses."""
    replaced = {"backend", *(("mode", "options") if "backend" in own or {"mode", "options"} & {*asked} else ())}
    merged = {**{name: value for name, value in own.items() if name not in replaced}, **asked}
    if merged.get("options"):  # a copy, since torch.compile changes it; and the run chooses the generator
        merged["options"] = {name: value for name, value in merged["options"].items() if name != "fallback_random"}
    return merged


def settings_for(
    function: Any, keywords: dict[str, Any], backend: Any, options: dict[str, Any]
) -> tuple[Any, dict[str, Any], list[str]]:
    """What to hand ``torch.compile`` beside the backend, and the names of the keywords that had to be left out."""
    function, own = without_own_compile(function)
    return function, *_for_backend(backend, merged_settings(own, keywords), options)


def compiled_in_place_of_own(
    function: Any, keywords: dict[str, Any], backend: Any = "inductor", options: Any = None, mode: str = ""
) -> Callable[..., Any]:
    """For a script: as the harness compiles a program that has settings of its own."""
    keywords = keywords | {"mode": mode, "options": None} if mode else keywords
    function, settings, _ = settings_for(function, keywords, backend, options)
    compiled = torch.compile(function, backend=backend, **settings)
    return one_backend()(lambda *args, **kwargs: compiled(*args, **kwargs))


def _for_backend(backend: Any, settings: dict[str, Any], given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The settings without those for Inductor that this backend has no parameter for, and the names of those."""
    if given:
        options = {**(settings.get("options") or {}), **given}
        return {**settings, "mode": None, "options": options}, ["mode"] * bool(settings.get("mode"))
    options = settings.get("options") or {}
    passed = {"mode": settings.get("mode"), "options": {*options} - {*_FOR_DYNAMO}}
    passed = {name: value for name, value in passed.items() if value and value != "default"}
    if backend == "inductor" or not passed:
        return settings, []
    with contextlib.suppress(TypeError, ValueError):
        inspect.signature(backend).bind(None, None, **passed)
        return settings, []
    kept = {name: options[name] for name in _FOR_DYNAMO if name in options}
    return {**settings, "mode": None, "options": kept or None}, list(passed)


@contextlib.contextmanager
def truly_eager(seen: Callable[[dict[str, Any]], object] | None = None) -> Iterator[None]:
    """Run the program's own ``torch.compile`` as plain Python, and tell ``seen`` the keywords of each that is called.

    The stance alone would also stop ``torch.cond`` and flex attention, which need Dynamo even in eager.
    """
    from torch._dynamo import eval_frame

    def callback_for(callback: Any) -> Any:
        if not callable(callback):
            return None
        if _is_torchs_own(callback, wrapper := sys._getframe(1)):
            return callback
        if seen:
            seen(_keywords_of(wrapper.f_locals["self"]))
        return None

    with torch.compiler.set_stance("force_eager"), mock.patch.object(eval_frame, "_callback_from_stance", callback_for):
        yield


def _is_torchs_own(callback: Any, wrapper: types.FrameType) -> bool:
    caller = wrapper.f_back.f_code.co_filename if wrapper.f_back else ""
    return any(name in caller for name in _COMPILES_IN_EAGER) and not is_inductor(innermost(callback))


@contextlib.contextmanager
def one_backend() -> Iterator[None]:
    """Around one call of a region: the first ``torch.compile`` that is entered also serves those inside it.

    Dynamo does that by itself where it traces the caller. It skips some callers, such as a module's ``__call__``.
    """
    from torch._dynamo import eval_frame

    from_stance, outermost = eval_frame._callback_from_stance, []

    def callback_for(callback: Any) -> Any:
        wrapper = sys._getframe(1)
        if callable(callback) and not _is_torchs_own(callback, wrapper) and not torch.compiler.is_compiling():
            outermost.append(callback)
            callback = outermost[0]
        return from_stance(callback)

    with mock.patch.object(eval_frame, "_callback_from_stance", callback_for):
        yield
