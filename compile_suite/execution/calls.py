"""A call with no scenario around it, as ``check`` and replay make: forward, then backward."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.eager.tensors import can_backpropagate
from compile_suite.execution.run import Region, Run
from compile_suite.standalone.shared import backpropagate


def call_and_backpropagate(
    run: Run,
    region: Region,
    args: Any,
    kwargs: dict[str, Any],
    extra: Callable[[], dict[str, Any]] = dict,
    context: contextlib.AbstractContextManager[Any] | None = None,
) -> list[torch.Tensor]:
    """Errors go into the trace, and the next call still runs. Returns the tensors that took part."""
    calls = len(run._recorder.trace.observations)
    try:
        with context or contextlib.nullcontext():
            result, state, tensors = run._call(region, args, kwargs, extra)
    except (Exception, SystemExit):
        if len(run._recorder.trace.observations) == calls:  # not the region's error
            raise
        return []
    outputs = {path: tensor for path, role, tensor in tensors if role == "output" and can_backpropagate(tensor)}
    if outputs:
        label = f"call {run._calls} backward"
        run._recorder.trace.differentiated[label] = list(outputs)
        try:
            with torch.enable_grad():
                backpropagate(outputs)
        except Exception as error:
            run._note_error(label, error)
        else:
            run._snapshot(label, state, {"out": result})
    return [tensor for _, _, tensor in tensors]
