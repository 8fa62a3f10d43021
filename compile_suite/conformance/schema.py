"""The parameters of an operator, and values for them that its samples leave untried."""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch._jit_internal import boolean_dispatched

from compile_suite.conformance.candidate import Candidate

REQUIRED = inspect.Parameter.empty

# These say where a result goes or how it is computed, and are no part of it.
_NO_OPTION = re.compile(
    r"out|device|layout|pin_memory|generator|requires_grad|non_blocking|implicit|_stacklevel|cudnn_enabled?"
)
# These leave a result undefined, or promise something about the inputs that eager does not check.
_NEVER_VARIED = re.compile(
    r"sparse\w*|sorted|unsafe|assume_unique|hermitian|check_errors|driver|storage_offset|size_average|reduce|training"
    r"|rcond"  # the rank that lstsq then finds hangs on pivots that eager reads from unset memory
)
_WORDS = {
    "UPLO": ("L", "U"),
    "approximate": ("none", "tanh"),
    "indexing": ("ij", "xy"),
    "interpolation": ("linear", "lower", "higher", "midpoint", "nearest"),
    "mode": ("sum", "mean", "max", "reduced", "complete", "r", "bilinear", "nearest", "bicubic"),
    "norm": ("forward", "backward", "ortho"),
    "pad_mode": ("constant", "reflect", "replicate", "circular"),
    "padding_mode": ("zeros", "border", "reflection"),
    "reduction": ("none", "mean", "sum"),
    "rounding_mode": ("trunc", "floor"),
    "side": ("left", "right"),
}
_BY_TYPE = {  # for a parameter whose value is None
    "bool": (True, False),
    "ScalarType": (torch.float64,),
    "MemoryFormat": (torch.contiguous_format, torch.channels_last),
    "List[int]": ([0], [1, 0]),
    "int": (1, 2),
    "float": (0.25,),
    "number": (0.25, 2),
}


class Parameter(NamedTuple):
    name: str
    kind: str  # its type, as text
    default: Any
    positional: bool


Signature = Sequence[Parameter]


def signatures_of(name: str, aten_name: str | None) -> list[Signature]:
    """That of the Python function, or those of the overloads in ATen."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        function = pkgutil.resolve_name(f"torch:{name}")
        while function in boolean_dispatched:  # such as max_pool2d, which a flag sends to one of two functions
            function = boolean_dispatched[function]["if_true"]
        found = inspect.signature(function).parameters.values()
        if all(it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in found):
            return [[Parameter(it.name, str(it.annotation), it.default, it.kind != it.KEYWORD_ONLY) for it in found]]
    names = (aten_name or name, name.replace(".", "_"), name.rpartition(".")[2])
    packet = next((getattr(torch.ops.aten, it) for it in names if it[:2] != "__" and hasattr(torch.ops.aten, it)), None)
    schemas = [getattr(packet, overload)._schema for overload in packet.overloads()] if packet else []
    return [[*map(_from_schema, it.arguments)] for it in schemas if not any(part.is_out for part in it.arguments)]


def _from_schema(argument: Any) -> Parameter:
    default = argument.default_value if argument.has_default_value() else REQUIRED
    kind = str(argument.real_type)
    is_enumerated = "ScalarType" in kind or "MemoryFormat" in kind  # a schema has their defaults as numbers
    default = None if is_enumerated and isinstance(default, int) else default
    return Parameter(argument.name, kind, default, not argument.kwarg_only)


def bind(candidate: Candidate, signatures: Sequence[Signature]) -> Signature:
    """The first signature that fits the call, or an empty one."""
    for signature in signatures:
        given, by_name = _given(candidate, signature), {it.name: it for it in signature}
        if (
            len(candidate.args) <= sum(it.positional for it in signature)
            and all(name in by_name or not may_vary(name) for name in candidate.kwargs)
            and all(it.name in given or it.default is not REQUIRED for it in signature)
            and all(it.kind != "Tensor" or isinstance(given.get(it.name), torch.Tensor) for it in signature)
        ):
            return signature
    return ()


def _given(candidate: Candidate, signature: Signature) -> dict[str, Any]:
    return {it.name: value for it, value in zip(signature, candidate.args, strict=False)} | candidate.kwargs


def with_options(candidate: Candidate, signature: Signature) -> Candidate:
    defaults = {it.name: it.default for it in signature if it.default is not REQUIRED}
    unnamed = {f"argument {number}": it for number, it in enumerate(candidate.args) if number >= len(signature)}
    return replace(candidate, options=defaults | unnamed | _given(candidate, signature))


def changed(candidate: Candidate, signature: Signature, name: str, value: Any) -> Candidate:
    position = [it.name for it in signature].index(name)
    if position < len(candidate.args):
        candidate = replace(candidate, args=(*candidate.args[:position], value, *candidate.args[position + 1 :]))
    else:
        candidate = replace(candidate, kwargs={**candidate.kwargs, name: value})
    return with_options(candidate, signature)


def may_vary(name: str) -> bool:
    return not (_NO_OPTION.fullmatch(name) or _NEVER_VARIED.fullmatch(name))


def is_option(parameter: Parameter, value: Any) -> bool:
    """Whether a backend could do without reading it."""
    if _NO_OPTION.fullmatch(parameter.name):
        return False
    if parameter.name in ("size_average", "reduce"):  # an old spelling of ``reduction``, or in the row's own name
        return False
    return parameter.default is not REQUIRED or isinstance(value, (bool, str))


def if_ignored(parameter: Parameter, value: Any, known: Iterable[Any]) -> list[Any]:
    """What a backend that ignores the option may take in place of this value."""
    if isinstance(value, bool) and may_vary(parameter.name):
        return [not value]
    if parameter.default is REQUIRED:
        return [it for it in known if isinstance(it, str) and it != value][:1]
    return [parameter.default] * (value is not parameter.default and repr(value) != repr(parameter.default))


def further_values(parameter: Parameter, tried: Sequence[Any]) -> list[Any]:
    """For an option whose values changed nothing, such as a bound that no number reaches."""
    if parameter.name == "dtype":
        return [torch.float64]
    if parameter.name == "memory_format":
        return [torch.channels_last]
    if any(type(it) is float for it in tried):
        return [0.7, 2.5]
    return [1, 2] * any(type(it) is int for it in tried) * (not parameter.name.endswith(("mode", "reduction")))


def untried(parameter: Parameter, tried: Sequence[Any]) -> Iterator[Any]:
    """Each flag and word that no sample has, and other numbers where all samples have the same."""
    if not may_vary(parameter.name) or any(isinstance(it, torch.Tensor) for it in tried):
        return
    value, known = tried[0], {repr(it) for it in tried}
    others: Sequence[Any] = ()
    if any(isinstance(it, bool) for it in tried):
        others = (True, False)
    elif parameter.name in _WORDS and (value is None or isinstance(value, str) or parameter.name == "reduction"):
        others = _WORDS[parameter.name]
    elif parameter.name == "dim" and all(type(it) is int for it in tried):
        others = (0, -1)
    elif type(value) is int and parameter.name.endswith(("mode", "reduction")):  # eager does not check the range
        others = (0, 1)
    elif len(known) > 1 or "Tensor" in parameter.kind:
        others = ()
    elif value is None:
        others = next((values for kind, values in _BY_TYPE.items() if kind in parameter.kind), ())
    elif isinstance(value, int):
        others = (value + 1, value - 1)
    elif isinstance(value, float):
        others = (value / 2 + 0.2,)  # far enough from a tiny eps that ignoring it shows
    elif isinstance(value, (list, tuple)) and all(isinstance(it, int) for it in value):
        others = (type(value)([it + 1 for it in value]),)
    yield from (it for it in others if repr(it) not in known)
