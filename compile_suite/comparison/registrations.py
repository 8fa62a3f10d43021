"""An eager run that puts the custom operators which it meets through ``torch.library.opcheck``.

A compiler believes an operator's schema and fake kernel. If they are wrong, the numbers may be right in this program
and wrong in the next, so a comparison alone would miss it.
"""

from __future__ import annotations

import contextlib
import os
import re
import traceback
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._prims_common import clone_preserve_strides
from torch._subclasses.fake_tensor import MetadataMismatchError
from torch.utils._pytree import tree_leaves, tree_map_only

from compile_suite.eager.adapter import Eager
from compile_suite.eager.passive import PassiveMode, custom_name, has_subclass, in_backward
from compile_suite.eager.tensors import storage_of
from compile_suite.model import Difference, Kind
from compile_suite.model.mode import Setup
from compile_suite.model.point import Point
from compile_suite.standalone.reach import is_installed
from compile_suite.standalone.run import Call

_MOST_USES = 16  # of an operator, each with other options or with tensors of another form
# The fourth test of opcheck compiles the operator, and the modes do that with the real program.
_TESTS = {
    "test_schema": "schema",
    "test_faketensor": "fake kernel",
    "test_autograd_registration": "autograd registration",
}
_OPTIONS = (int, float, complex, str, torch.dtype, torch.device, torch.layout, torch.memory_format)
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class _Use(NamedTuple):
    arguments: Any
    call: int
    line: str
    has_gradients: bool  # inside an autograd.Function, an operator needs no formula of its own


class _Collecting(PassiveMode):
    def __init__(self, in_graphs: tuple[str, ...]) -> None:
        super().__init__()
        self.uses: dict[Any, dict[str, _Use]] = {}
        self.beyond: set[str] = set()  # the operators that have further uses
        self.call, self.in_region, self._in_graphs = 0, False, in_graphs

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (name := custom_name(func)) and ((self.in_region and name in self._in_graphs) or in_backward()):
            if has_subclass(types):
                return NotImplemented
            uses = self.uses.setdefault(func, {})
            form = repr([_form(leaf) for leaf in tree_leaves((args, kwargs))])
            if form not in uses and len(uses) == _MOST_USES:
                self.beyond.add(name)
            elif form not in uses:
                copies = tree_map_only(torch.Tensor, _copy, (args, kwargs))
                uses[form] = _Use(copies, self.call, _users_line(), torch.is_grad_enabled())
        return func(*args, **kwargs)


class Opchecking(Eager):
    def __init__(self, setup: Setup, in_graphs: tuple[str, ...]) -> None:
        super().__init__(setup)
        self._mode = _Collecting(in_graphs)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        try:
            with super().watching(), self._mode.watching():
                yield
        finally:
            for operator, uses in self._mode.uses.items():
                for use in uses.values():
                    self._check(operator, use)
            for name in self._mode.beyond:
                self.traits.not_opchecked.add(
                    f"not checked: how {name} is registered, beyond its first {_MOST_USES} kinds of arguments"
                )

    def call(self, call: Call) -> tuple[Any, Any]:
        self._mode.call = call.number
        with mock.patch.object(self._mode, "in_region", True):
            return super().call(call)

    def _check(self, operator: Any, use: _Use) -> None:
        name, point = custom_name(operator), Point(call=use.call)
        tests = [*_TESTS][: None if use.has_gradients else -1]
        for test, answer in torch.library.opcheck(
            operator, *use.arguments, test_utils=tests, raise_exception=False
        ).items():
            if not isinstance(error := answer, Exception) or name in self.traits.misregistered:
                continue
            why = re.split(r"\. | \(e\.g", " ".join(str(error).split()))[0][:400]
            if not _is_verdict(error):
                self.traits.not_opchecked.add(
                    f"not checked: the {_TESTS[test]} of {name}, since opcheck raises {type(error).__name__}: {why}"
                )
                continue
            detail = f"its {_TESTS[test]} is wrong, by torch.library.opcheck's {test}: {why}{use.line}"
            self.traits.misregistered[name] = Difference(
                kind=Kind.REGISTRATION, where=point.label, path=name, detail=detail, point=point, call=use.call
            )


def _is_verdict(error: Exception) -> bool:
    """Otherwise the test itself cannot handle these arguments, as with float8."""
    innermost = traceback.extract_tb(error.__traceback__)[-1]
    by_schema_check = innermost.filename.endswith("schema_check_mode.py") and innermost.name == "__torch_dispatch__"
    return isinstance(error, (AssertionError, MetadataMismatchError)) or by_schema_check


def _form(argument: object) -> object:
    if not isinstance(argument, torch.Tensor):
        return argument if isinstance(argument, _OPTIONS) else type(argument)
    stride = argument.stride() if argument.layout == torch.strided else None
    return argument.dtype, argument.device, argument.shape, stride, argument.requires_grad


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copy = tensor.detach().clone() if storage_of(tensor) is None or tensor.is_sparse else clone_preserve_strides(tensor)
    return copy.detach().requires_grad_(tensor.requires_grad)


def _users_line() -> str:
    frames = (
        it for it in traceback.extract_stack()[::-1] if not (is_installed(it.filename) or it.filename.startswith(_OURS))
    )
    return next((f" (called at {os.path.basename(it.filename)}:{it.lineno})" for it in frames), "")
