"""The pickle module that ``torch.save`` copies a call with. It keeps what an object's own pickling would lose."""

from __future__ import annotations

import copyreg
from typing import Any

import cloudpickle
import torch

from compile_suite.comparison.contents import own_attributes


class Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (
            issubclass(type(value), torch.optim.Optimizer)
            and type(value).__getstate__ is torch.optim.Optimizer.__getstate__
        ):
            state = {**own_attributes(value), **value.__getstate__()}
            return vars(copyreg)["__newobj__"], (type(value),), state
        return super().reducer_override(value)
