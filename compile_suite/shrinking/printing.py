"""Turns a graph of Dynamo's, or an exported one, into a listing, in the words that a person would have written."""

from __future__ import annotations

import builtins
import itertools
import keyword
import math
import operator
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.graph import magic_methods
from torch.fx.node import _get_qualified_name

from compile_suite.shrinking.listing import Listing, Sizes, Step
from compile_suite.shrinking.places import definition_of, lines_of

# The names that a script uses for itself.
_RESERVED = {*vars(builtins), "torch", "operator", "math", "function", "out", "other", "inputs", "path", "leaves"}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class _Unprintable(Exception):
    pass


class Printer:
    """A node with no ordinary spelling, such as a higher-order operator, is left out, and its result is an input."""

    def __init__(self, graph: GraphModule, modules: Mapping[int, str]) -> None:
        self.names: dict[Node, str] = {}
        self.given: list[Node] = []  # the nodes whose values must be recorded
        self.floats: set[str] = set()  # Python's floats, which Dynamo passes as tensors
        self._modules, self._taken = modules, {*_RESERVED}
        self._steps: list[Step] = []
        self._blocks: list[str] = []
        self._transforms: list[str] = []  # for each open torch.func transform, the function that began it
        self._gradients = self._gradients_at_first = torch.is_grad_enabled()
        self._left_out: list[Node] = []
        self._nodes = list(graph.graph.nodes)
        for node in self._nodes:
            self.names[node] = self._name_for(node)

    def listing(self) -> Listing:
        for node in self._nodes:
            if node.op == "placeholder":
                self._placeholder(node)
            elif node.op == "output":
                self._left_out.append(node)
            elif not self._is_bookkeeping(node):
                self._operator(node)
        made = {step.name for step in self._steps}
        outputs = [self.names[used] for node in self._left_out for used in node.all_input_nodes]
        symbolic = {self.names[node]: _symbolic_dimensions(node) for node in self._nodes}
        numbers = self.floats or any(node.users and isinstance(_example(node), _SYMBOLIC) for node in self.given)
        sizes = Sizes.DYNAMIC if numbers else Sizes.MARKED if any(symbolic.values()) else Sizes.STATIC
        outputs = [name for name in dict.fromkeys(outputs) if name in made]
        held = (node for node in self._nodes if node.op == "get_attr" and isinstance(_example(node), torch.Tensor))
        names = frozenset(self.names[node] for node in held if "example_value" not in node.meta)
        return Listing(tuple(self._steps), tuple(outputs), sizes=sizes, symbolic=symbolic, held=names)

    def _name_for(self, node: Node) -> str:
        wish = node.name
        if node.op == "placeholder" and not isinstance(_example(node), _SYMBOLIC):
            wish = re.sub(r"^(.*_(parameters|buffers)_|[lg]_)", "", wish).strip("_")
        wish = wish if wish.isidentifier() and not keyword.iskeyword(wish) else "value"
        names = (wish if number == 0 else f"{wish}_{number}" for number in itertools.count())
        self._taken.add(name := next(name for name in names if name not in self._taken))
        return name

    def _placeholder(self, node: Node) -> None:
        example = _example(node)
        if getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False):
            if example.dtype == torch.float64 and all(user.target == "item" for user in node.users):
                self.floats.add(self.names[node])
        elif isinstance(example, torch.SymInt) and (size := self._size_that_is(example)):
            if node.users:
                place = self._place(next(iter(node.users)))
                self._steps.append(Step(self.names[node], size, "size", is_number=True, **place))
            return
        self.given.append(node)

    def _size_that_is(self, symbol: torch.SymInt) -> str:
        for node in self._nodes:
            if node.op == "placeholder":
                for dimension in _symbolic_dimensions(node):
                    if _example(node).shape[dimension].node.expr == symbol.node.expr:
                        return f"${self.names[node]}.size({dimension})"
        return ""

    def _is_bookkeeping(self, node: Node) -> bool:
        """Follows the nodes that open and close blocks, and those that stand for nothing in the user's code."""
        name = getattr(node.target, "__name__", "")
        if name == "_enter_autocast":
            given = zip(("dtype", "enabled", "cache_enabled"), node.args[1:], strict=False)
            keywords = {key: value for key, value in given if value is not None and value is not True}
            self._blocks.append(f"torch.autocast({self._arguments(node.args[:1], keywords)})")
        elif name == "_enter_inference_mode":
            self._blocks.append(f"torch.inference_mode({self._arguments(node.args, {})})")
        elif name in ("_exit_autocast", "_exit_inference_mode"):
            del self._blocks[-1:]
        elif name == "_set_grad_enabled":
            self._gradients = bool(node.args[0])
        elif node.target == "item" and self.names[node.all_input_nodes[0]] in self.floats:
            self.names[node] = self.names[node.all_input_nodes[0]]
        else:
            return name == "_log_api_usage_once" or name.startswith("_assert_tensor_metadata")
        return True

    def _operator(self, node: Node) -> None:
        try:
            step = self._step(node)
        except _Unprintable:
            self._left_out.append(node)
            self.given.append(node)
            return
        switched = self._gradients != self._gradients_at_first
        blocks = ("torch.enable_grad()" if self._gradients else "torch.no_grad()",) * switched
        is_number = isinstance(_example(node), (*_SYMBOLIC, torch.Size))
        step = replace(step, blocks=(*blocks, *self._blocks), is_number=is_number, **self._place(node))
        # What runs inside a transform cannot be tried without the steps that open and close it.
        self._transforms += [step.owner] * step.operator.endswith("_increment_nesting")
        self._steps.append(replace(step, owner=next(iter(self._transforms), step.owner)))
        if step.operator.endswith("_decrement_nesting"):
            del self._transforms[-1:]

    def _step(self, node: Node) -> Step:
        name, target, args = self.names[node], node.target, node.args
        if node.op == "call_method":
            return Step(
                name, f"{self._source(args[0])}.{target}({self._arguments(args[1:], node.kwargs)})", f"{target}"
            )
        if node.op != "call_function" or isinstance(target, torch._ops.HigherOrderOperator):
            raise _Unprintable
        short = getattr(target, "__name__", "")
        if target is operator.getitem:
            return Step(name, f"{self._source(args[0])}[{self._index(args[1])}]", short)
        if target is operator.setitem:
            code = f"{self._source(args[0])}[{self._index(args[1])}] = {self._source(args[2])}"
            return Step(name, code, short, assigns=False)
        if target is getattr and str(args[1]).isidentifier():
            return Step(name, f"{self._source(args[0])}.{args[1]}", str(args[1]))
        if getattr(operator, short, None) is target and short in magic_methods:
            operands = [f"({it})" if it.startswith("-") else it for it in map(self._source, args)]
            return Step(name, magic_methods[short].format(*operands), short)
        function, imports = _spelled(target)
        return Step(name, f"{function}({self._arguments(args, node.kwargs)})", short, imports=imports)

    def _place(self, node: Node) -> dict[str, Any]:
        keys = [key.partition("@")[0] for key in node.meta.get("nn_module_stack") or ()][::-1]
        modules = [self._modules.get(int(key)) for key in keys if key.isdecimal()]
        stack = lines_of(node)
        owner = f"{stack[0].file}:{definition_of(stack[0]).number}" if stack else ""
        return {"stack": stack, "modules": tuple(filter(None, modules)), "owner": owner}

    def _arguments(self, args: Any, kwargs: Mapping[str, Any]) -> str:
        return ", ".join([*map(self._source, args), *(f"{key}={self._source(it)}" for key, it in kwargs.items())])

    def _index(self, index: Any) -> str:
        if isinstance(index, slice):
            start, stop, step = ("" if it is None else self._source(it) for it in (index.start, index.stop, index.step))
            return f"{start}:{stop}" + f":{step}" * bool(step)
        return ", ".join(map(self._index, index)) if type(index) is tuple and len(index) > 1 else self._source(index)

    def _source(self, value: Any) -> str:
        if isinstance(value, Node):
            return f"${self.names[value]}"
        if isinstance(value, slice):
            return f"slice({self._arguments((value.start, value.stop, value.step), {})})"
        if isinstance(value, (list, tuple)):
            items = self._arguments(value, {})
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if (text := literal(value)) is None:
            raise _Unprintable
        return text.replace("$", r"\x24")


def literal(value: object) -> str | None:
    """A constant as source, if it is one."""
    if isinstance(value, float) and not math.isfinite(value):
        return "torch.nan" if math.isnan(value) else "-" * (value < 0) + "torch.inf"
    if isinstance(value, complex):
        return f"complex({literal(value.real)}, {literal(value.imag)})"
    if isinstance(value, torch.device):
        return f"torch.device({str(value)!r})"
    if value is Ellipsis:
        return "..."
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)) or value is None:
        return repr(value)
    return next((repr(kind(value)) for kind in (bool, int, float, str) if isinstance(value, kind)), None)


def _spelled(function: Any) -> tuple[str, tuple[str, ...]]:
    """Its public name if it has one, and the imports for that."""
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        return f"torch.ops.{function}", ()
    try:
        name = torch.overrides.resolve_name(function) or _get_qualified_name(function).replace(
            "_operator.", "operator."
        )
        if getattr(builtins, name.removeprefix("builtins."), None) is function:
            return name.removeprefix("builtins."), ()
        if pkgutil.resolve_name(name) == function:
            return name, () if name.startswith("torch.") else (name.rpartition(".")[0],)
    except (AttributeError, ImportError, RuntimeError, TypeError, ValueError):
        pass
    raise _Unprintable


def _example(node: Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _symbolic_dimensions(node: Node) -> tuple[int, ...]:
    example = _example(node)
    shape = example.shape if isinstance(example, torch.Tensor) and not example.is_nested else ()
    return tuple(index for index, size in enumerate(shape) if isinstance(size, torch.SymInt))
