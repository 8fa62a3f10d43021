"""What the harness and its repro scripts must do in exactly the same way."""

import contextlib
import dis
import functools
import importlib
import inspect
import io
import random
import zlib
from typing import Any

import numpy
import torch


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
        elif inspect.isclass(item):
            pending += [member for member in vars(item).values() if inspect.isfunction(member)]
        elif not inspect.isfunction(item):
            pending += [item.func if isinstance(item, functools.partial) else type(item)]
        elif hasattr(item, "__wrapped__"):
            pending.append(item.__wrapped__)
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


def backpropagate(outputs: dict[str, Any]) -> None:
    """Run backward with a cotangent that is seeded by each output's path. A uniform one hides many errors."""
    tensors, cotangents = [], []
    for path, output in outputs.items():
        if output.is_nested:
            output = output.values()
        elif output.layout != torch.strided:
            output = output.to_dense()
        generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
        dtype = torch.complex64 if output.is_complex() else torch.float32
        weights = torch.randn(output.shape, generator=generator, dtype=dtype, device="cpu")
        tensors.append(output)
        cotangents.append(weights.to(output.device, output.dtype))
    torch.autograd.backward(tensors, cotangents)


def seed_everything() -> None:
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)


def public_callable(module: str, names: list[str]) -> Any:
    """The plain function behind a recorded call. Without names, it is the call of an ``nn.Module``."""
    if not names:
        return lambda module, *args, **kwargs: module(*args, **kwargs)
    found: Any = importlib.import_module(module)
    for name in names:
        found = vars(found)[name]
    return getattr(found, "__func__", found)


def restore_call(payload: bytes) -> tuple[Any, Any, Any]:
    """The arguments and keywords of a recorded call, and a context with the modes that it was made in."""
    args, kwargs, (grad, default_dtype, autocasts) = torch.load(io.BytesIO(payload), weights_only=False)

    @contextlib.contextmanager
    def modes() -> Any:
        torch.set_default_dtype(default_dtype)
        with torch.set_grad_enabled(grad), contextlib.ExitStack() as stack:
            for device, dtype in autocasts:
                stack.enter_context(torch.autocast(device, dtype))
            yield

    return args, kwargs, modes()
