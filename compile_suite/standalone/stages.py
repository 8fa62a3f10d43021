"""The way from an exported program to what is shipped."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor


def taken_to(stage: str, program: torch.export.ExportedProgram, options: Any = None) -> Callable[..., Any]:
    if stage == "packaging":
        package = torch._inductor.aoti_compile_and_package(program, inductor_configs=options)
        return torch._inductor.aoti_load_package(package)
    if stage == "decomposing":
        program = program.run_decompositions()
    if stage != "exporting":
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(io.BytesIO(file.getvalue()))
    return program.module()


def exported(function: Callable[..., Any], stage: str, dynamic_shapes: Any = None) -> Callable[..., Any]:
    """The first call is the example, and the program keeps its buffers.

    It is what ``Exported`` does with a shrunk listing, in few enough lines for a bug report.
    """

    class Program(torch.nn.Module):
        def forward(self, args: tuple[Any, ...]) -> Any:
            return function(*(self._buffers.get(f"buffer{number}", it) for number, it in enumerate(args)))

    built: list[Callable[..., Any]] = []

    def call(*args: Any) -> Any:
        inputs = tuple(None if isinstance(it, torch.nn.Buffer) else it for it in args)
        if not built:
            module = Program()
            for number, it in enumerate(args):
                if isinstance(it, torch.nn.Buffer):
                    module.register_buffer(f"buffer{number}", it)
            program = torch.export.export(module, (inputs,), dynamic_shapes=dynamic_shapes and [dynamic_shapes])
            built.append(taken_to(stage, program))
        return built[0](inputs)

    return call
