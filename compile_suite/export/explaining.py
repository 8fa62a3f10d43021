"""Says where in the user's code an export failed, and at which guard or operator."""

from __future__ import annotations

import contextlib
import inspect
import re
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.fx import Node, Tracer
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves

from compile_suite.dynamo.lines import lines_in, users_lines
from compile_suite.model.shrunk import Line
from compile_suite.standalone.run import Arguments

_MOST_GUARDS = 2
_SOURCE = re.compile(r"L\['(\w+)'\]")


class _Guard(NamedTuple):
    """A condition on sizes that tracing came to rely on."""

    condition: Any
    lines: tuple[Line, ...]
    names: dict[Any, str]  # of its symbols
    is_narrow: bool  # whether some size near the example's, or at an end of its range, breaks it

    def __str__(self) -> str:
        named = self.condition.xreplace({symbol: sympy.Symbol(name) for symbol, name in self.names.items()})
        spelled = f"{named.lhs} {named.rel_op} {named.rhs}" if named.is_Relational else str(named)
        return f"the guard {spelled}"


class Explainer:
    def __init__(self) -> None:
        self._guards: list[_Guard] = []

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        log_guard, create_node = ShapeEnv._log_guard, Tracer.create_node

        def note_guard(shapes: ShapeEnv, prefix: str, condition: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_exporting() and (lines := _lines_from(inspect.currentframe())):
                with contextlib.suppress(Exception):  # an explanation must not change an outcome
                    self._guards.append(_guard(shapes, condition, lines))
            return log_guard(shapes, prefix, condition, *args, **kwargs)

        def create_placed_node(tracer: Tracer, *args: Any, **kwargs: Any) -> Node:
            """Torch keeps only the frames that are named ``forward``."""
            node = create_node(tracer, *args, **kwargs)
            if node.op == "call_function" and (lines := _lines_from(inspect.currentframe())):
                frames = [(it.file, it.number, it.function, it.text) for it in reversed(lines)]
                node.stack_trace = "".join(traceback.format_list(frames))
            return node

        with (
            mock.patch.object(ShapeEnv, "_log_guard", note_guard),
            mock.patch.object(Tracer, "create_node", create_placed_node),
        ):
            yield

    def explain(self, error: BaseException, program: Any, arguments: Arguments) -> list[tuple[str, tuple[Line, ...]]]:
        """Each cause, with its lines. ``program`` is the one that raised, if the error came after it was built."""
        frames = [it for cause in _causes(error) for it in traceback.walk_tb(cause.__traceback__)][::-1]
        if lines := users_lines((it.f_code.co_filename, number, it.f_code.co_name) for it, number in _traced(frames)):
            operators = (it.f_locals.get("func") for it, _ in frames)
            operator = next((it for it in operators if isinstance(it, torch._ops.OpOverload)), None)
            return [(f"the operator {operator}" if operator else "the error", lines)]
        nodes = (it for frame, _ in frames for it in frame.f_locals.values() if type(it) is Node)
        if node := next((it for it in nodes if it.op == "call_function" and lines_in(it)), None):
            return [(f"the operator {node.target}", lines_in(node))]
        if program:
            sizes = _sizes_of(program, arguments)
            guards = [it for it in self._guards if it.condition.xreplace(sizes) is sympy.false]
        else:
            is_of_sizes = any(type(it).__name__ == "ConstraintViolationError" for it in _causes(error))
            guards = [it for it in self._guards if it.is_narrow and is_of_sizes]
            guards.sort(key=lambda it: not isinstance(it.condition, sympy.Eq))
        return [*dict.fromkeys((str(guard), guard.lines) for guard in guards)][:_MOST_GUARDS]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _traced(frames: Sequence[tuple[FrameType, int]]) -> Iterator[tuple[FrameType, int]]:
    """Of a stack with its innermost frame first, the part inside the call of export."""
    for frame, number in frames:
        if frame.f_code.co_name == "_export_to_aten_ir_make_fx" or frame.f_globals.get("__name__") == "torch.export":
            return
        yield frame, number


def _lines_from(frame: FrameType | None) -> tuple[Line, ...]:
    frames = [*traceback.walk_stack(frame)]
    traced = [*_traced(frames)]
    places = ((it.f_code.co_filename, number, it.f_code.co_name) for it, number in traced)
    return users_lines(places) if len(traced) < len(frames) else ()


def _guard(shapes: ShapeEnv, condition: Any, lines: tuple[Line, ...]) -> _Guard:
    examples = getattr(shapes, "backed_var_to_val", None) or shapes.var_to_val
    example, names, others = {it: examples[it] for it in condition.free_symbols}, {}, []
    for symbol, size in example.items():
        name = shapes.var_to_sources[symbol][0].name
        names[symbol] = _SOURCE.sub(r"\1", name if isinstance(name, str) else name())
        bounds = shapes.var_to_range[symbol]
        others += [{symbol: it} for it in (size + 1, bounds.lower, min(bounds.upper, size << 20))]
    return _Guard(condition, lines, names, any(condition.xreplace(example | it) is sympy.false for it in others))


def _sizes_of(program: Any, arguments: Arguments) -> dict[Any, sympy.Integer]:
    """The value that a call gives each of the program's symbols."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    traced = [node.meta.get("val") for spec, node in specs if spec.kind is InputKind.USER_INPUT]
    return {
        symbolic.node._expr: sympy.Integer(size)
        for fake, real in zip(traced, tree_leaves(arguments), strict=False)
        for symbolic, size in zip(getattr(fake, "shape", ()), getattr(real, "shape", ()), strict=False)
        if isinstance(symbolic, torch.SymInt)
    }
