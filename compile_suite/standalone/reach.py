"""What a call reaches besides its arguments."""

from __future__ import annotations

import contextlib
import dis
import functools
import inspect
from typing import Any

import torch

_SWITCHES = (
    "torch.is_grad_enabled()",
    "torch.get_default_dtype()",
    "torch.is_inference_mode_enabled()",
    "torch.are_deterministic_algorithms_enabled()",
    "torch.backends.cuda.flash_sdp_enabled()",
    "torch.backends.cuda.math_sdp_enabled()",
    "torch.backends.cuda.mem_efficient_sdp_enabled()",
    "torch.autograd.forward_ad._current_level",
    "torch._C._functorch.get_dynamic_layer_stack_depth()",
    "torch._C._len_torch_function_stack()",
)
_AUTOCAST_SWITCHES = (
    "torch.is_autocast_enabled({!r})",
    "torch.get_autocast_dtype({!r})",
    "torch.is_autocast_cache_enabled()",
    # How many blocks are open, which has no getter. Cast weights are forgotten only when it falls to 0.
    "(torch.autocast_increment_nesting(), torch.autocast_decrement_nesting())[1]",
)


def captured_by(function: Any) -> dict[str, Any]:
    """The variables that a callable reaches through closures and globals, following the code of its own file."""
    found: dict[str, Any] = {}
    pending, visited, home = [function], set(), None
    while pending:
        item = pending.pop(0)
        if id(item) in visited:
            continue
        visited.add(id(item))
        if inspect.ismethod(item):
            pending.append(item.__func__)
            if item is not function and not inspect.isclass(item.__self__):
                found.setdefault(f"{item.__name__}.__self__", item.__self__)
        elif inspect.isclass(item):
            pending += [member for member in vars(item).values() if inspect.isfunction(member)]
        elif not inspect.isfunction(item):
            pending += [item.func if isinstance(item, functools.partial) else type(item)]
        elif hasattr(item, "__wrapped__"):
            pending.append(item.__wrapped__)
            if isinstance(item.__wrapped__, torch.nn.Module):  # as under torch.vmap
                found.setdefault("__wrapped__", item.__wrapped__)
        elif item.__code__.co_filename == (home := home or item.__code__.co_filename):
            if "site-packages" in home:
                break
            variables, codes = {}, [item.__code__]
            for name, cell in zip(item.__code__.co_freevars, item.__closure__ or (), strict=True):
                with contextlib.suppress(ValueError):  # not assigned yet
                    variables[name] = cell.cell_contents
            for code in codes:
                codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
                names = [step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")]
                variables.update({name: item.__globals__[name] for name in names if name in item.__globals__})
            for name, value in variables.items():
                if inspect.isroutine(value) or inspect.isclass(value):
                    pending.append(value)
                elif not inspect.ismodule(value):
                    found.setdefault(name, value)
                    pending += [value] if isinstance(value, functools.partial) else []
    return found


def leaves_behind(args: Any) -> list[torch.Tensor]:
    """The tensors that receive the gradients of arguments which are not leaves themselves."""
    nodes = [value.grad_fn for value in args if isinstance(value, torch.Tensor)]
    seen: dict[Any, None] = {}
    for node in nodes:
        if node is not None and node not in seen:
            seen[node] = None
            nodes += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


def state_of(function: Any) -> dict[str, Any]:
    if inspect.ismethod(function):
        return {"fn.__self__": function.__self__}
    return {} if inspect.isroutine(function) or inspect.isclass(function) else {"fn": function}


def global_state(device: torch.device) -> dict[str, Any]:
    autocast = _AUTOCAST_SWITCHES if torch.amp.is_autocast_available(device.type) else ()
    expressions = (*_SWITCHES, *(expression.format(device.type) for expression in autocast))
    return {expression: eval(expression, {"torch": torch}) for expression in expressions}
