"""The fake mode: the region runs on fake copies of everything that it can reach."""

from __future__ import annotations

import io
import pickle
import types
from collections.abc import Callable
from typing import Any

import cloudpickle
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from compile_suite.eager.adapter import Eager
from compile_suite.standalone.run import Call, Region, Run

_NEVER_COPIED = (types.ModuleType, torch._ops.OperatorBase, torch._ops.OpOverloadPacket, Run, Region)


class Fake(Eager):
    def call(self, call: Call) -> tuple[Any, Any]:
        faked = self._call_on_fakes(call.function, call.args, call.kwargs)
        return call.compiled(*call.args, **call.kwargs), faked

    def _call_on_fakes(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Call a copy of the function, closure included, so that no fake tensor is left in the program's state."""
        mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv())
        kept: list[Any] = []

        class Copier(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                if not isinstance(value, (torch.Tensor, *_NEVER_COPIED)):
                    return None
                kept.append(mode.from_tensor(value, static_shapes=True) if isinstance(value, torch.Tensor) else value)
                return len(kept) - 1

        class Loader(pickle.Unpickler):
            def persistent_load(self, index: int) -> Any:
                return kept[index]

        buffer = io.BytesIO()
        Copier(buffer).dump((function, args, kwargs))
        function, args, kwargs = Loader(io.BytesIO(buffer.getvalue())).load()
        with mode:
            return function(*args, **kwargs)
