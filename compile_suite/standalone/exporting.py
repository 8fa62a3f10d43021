"""A region as an exported program, or as the package that AOTInductor makes of one."""

from __future__ import annotations

import contextlib
import inspect
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compile_suite.standalone.artifacts import load_artifact
from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Arguments, Invalid
from compile_suite.standalone.shapes import (
    LITERALS,
    Dimensions,
    as_declaration,
    declared_dimensions,
    has_form_of,
    inferred_dimensions,
    is_left_open,
    is_plain_tensor,
    is_within,
    leaves_by_path,
    with_leaves,
)
from compile_suite.standalone.stages import taken_to

Tensors = dict[str, torch.Tensor]

_NORM = re.compile("(batch|instance)_norm")  # the sixth argument of each says whether it trains
_NEVER_READ = "num_batches_tracked"  # a batch norm that reads its count cannot be exported


class Exported:
    """It is called as the region is. The first call is the example.

    With ``calls`` or ``dynamic_shapes``, one program serves every call. Otherwise the calls are not known, and may have
    nothing to do with each other. Each form of call then gets a program, which is exported again from its example when
    a dimension first changes.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        stage: str,
        dynamic_shapes: Any = None,
        calls: Sequence[Arguments] = (),  # the user's own; any that follow them are the harness's
        artifact: str = "",
        dynamic: bool | None = None,
        options: Any = None,
        **_: Any,
    ) -> None:
        self.function = getattr(function, "_orig_mod", function)
        self.stage, self.dynamic_shapes, self.calls = stage, dynamic_shapes, calls
        self.artifact, self.dynamic, self.options = artifact, dynamic, options
        self.is_single = bool(calls) or dynamic_shapes is not None
        self.programs: list[Shipped] = []
        self.count = 0
        self.failure: Exception | None = None
        # Of the last call: the program that ran, and whether it was free to refuse, and the error with which it did.
        self.ran: Shipped | None = None
        self.is_outside = False
        self.refusal: Exception | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        self.count, self.ran, self.is_outside, self.refusal = self.count + 1, None, False, None
        program = self.prepared_for(arguments := (args, kwargs))
        self.is_outside = not program.owes(arguments)
        if self.calls and self.count > len(self.calls) and (self.is_outside or not program.admits(arguments)):
            return self.function(*args, **kwargs)  # nobody asked for this call
        try:
            self.ran = program
            return program.run(arguments)
        except Exception as error:
            if not self.is_outside:
                raise
            self.ran, self.refusal = None, error
        return self.function(*args, **kwargs)  # so that the state goes on as eager's does

    def prepared_for(self, arguments: Arguments) -> Shipped:
        program = self._program_for(arguments)
        if self.failure:  # it would only take as long to fail again
            raise self.failure
        try:
            program.prepare()
        except Exception as error:
            self.programs.remove(program)  # eager may well reject its example too
            self.failure = error if self.calls else None
            raise
        return program

    def _program_for(self, arguments: Arguments) -> Shipped:
        program = next((it for it in self.programs if self.is_single or it.fits(arguments)), None)
        if not program:
            self.programs.append(program := Shipped(self, arguments))
        if self.dynamic_shapes is None:
            program.make_dynamic(self.calls or [arguments])
        return program

    def runner_of(self, program: torch.export.ExportedProgram) -> Callable[..., Any]:
        return taken_to(self.stage, program, dict(self.options or {}))


class Shipped:
    """One program. It has its own copy of the state, and what it writes there is copied back for all to see."""

    def __init__(self, region: Exported, example: Arguments) -> None:
        self.region, self.example = region, example
        self.program: Any = None
        self.runner: Any = None
        self._hidden: set[str] = set()  # the state that it may change, and does not show
        self._written: Tensors = {}  # its own
        self._held = {path: it for path, it in leaves_by_path(example).items() if self._holds(it)}
        self.module = as_module(region.function, self._held)
        self._dimensions: Dimensions = declared_dimensions(region.function, example, region.dynamic_shapes)
        self._surroundings, self._stamps = self._surroundings_now(), None
        for path, leaf in leaves_by_path(example).items():
            if is_plain_tensor(leaf) and path not in self._held and region.dynamic_shapes is None:
                axes = range(leaf.ndim) if region.dynamic else getattr(leaf, "_dynamo_weak_dynamic_indices", ())
                self._dimensions |= {(path, axis): torch.export.Dim.AUTO for axis in axes}

    def _holds(self, leaf: Any) -> bool:
        """Whether an argument of a function goes into the module that is exported, as it would in a user's own."""
        if isinstance(self.region.function, torch.nn.Module):
            return False
        if isinstance(leaf, (torch.Tensor, *LITERALS)):
            return isinstance(leaf, torch.nn.Buffer)
        return callable(leaf) or not (self.region.is_single and hasattr(leaf, "__dict__"))

    def _surroundings_now(self) -> object:
        devices = [kind for kind in ("cpu", "cuda", "xpu") if torch.is_autocast_enabled(kind)]
        return [(it, torch.get_autocast_dtype(it)) for it in devices], [it.training for it in self.module.modules()]

    def fits(self, arguments: Arguments) -> bool:
        return has_form_of(arguments, self.example) and self._surroundings == self._surroundings_now()

    def make_dynamic(self, calls: Sequence[Arguments]) -> None:
        """Export fixes a size of 0 or 1, so a call that has one where others differ gives way as the example."""
        if (dimensions := inferred_dimensions(calls, self.example)).keys() - self._dimensions.keys():
            self._dimensions, self.runner = dimensions | self._dimensions, None
            alike = [(call, leaves_by_path(call)) for call in (self.example, *calls) if has_form_of(call, self.example)]
            places = [place for place, dim in self._dimensions.items() if dim is torch.export.Dim.DYNAMIC]
            large = (call for call, leaves in alike if all(leaves[path].shape[axis] > 1 for path, axis in places))
            self.example = next(large, self.example)

    def owes(self, arguments: Arguments) -> bool:
        return has_form_of(arguments, self.example) and is_within(self._dimensions, arguments, self.example)

    def admits(self, arguments: Arguments) -> bool:
        """Where a hint such as ``Dim.AUTO`` leaves the range open, only the program's guards say what it is."""
        if self.program and is_left_open(self._dimensions, arguments, self.example):
            module, given = self.program.module(), leaves_by_path(self.inputs(arguments))
            try:
                module._guards_fn(*(given[path] for path in leaves_by_path(self.inputs(self.example))))
            except AssertionError:
                return False
        return True

    def shown(self) -> list[torch.Tensor]:
        """The tensors of the module that hold what the program has. Its constants are mere Python state."""
        registered = {*map(id, self.module.parameters()), *map(id, self.module.buffers())}
        named = self.state().items()
        return [
            it for name, it in named if name not in self._hidden and (id(it) in registered or name in self._written)
        ]

    def state(self) -> Tensors:
        """The module's, by the names that the program has for it."""
        constants = self.program.constants if self.program else {}
        named = [
            *self.module.named_parameters(remove_duplicate=False),
            *self.module.named_buffers(remove_duplicate=False),
        ]
        return {name: it for name, it in constants.items() if isinstance(it, torch.Tensor)} | dict(named)

    def _stamps_now(self) -> Any:
        """Of the state that the program cannot be given anew."""
        fixed = (it for name, it in self.state().items() if name not in self._written)
        return [(id(it), 0 if it.is_inference() else it._version) for it in fixed]

    def prepare(self) -> None:
        """A program is a snapshot, so it is built again once something else has changed the module's weights."""
        if self.runner and self._stamps == self._stamps_now():
            return _copy_between(self._written, self.state()) if self._written else None
        if self.runner and self.region.artifact:
            raise Invalid("the file refused a call that changes the model's state, so the two cannot be kept in step")
        self.runner = None
        with torch.random.fork_rng(devices=[]):
            self._load() if self.region.artifact else self._build()
        self._stamps = self._stamps_now()

    def _build(self) -> None:
        example, shapes = self.inputs(self.example), self.region.dynamic_shapes
        shapes = as_declaration(self.module, example, self._dimensions) if shapes is None else shapes
        self.program = torch.export.export(self.module, *example, dynamic_shapes=shapes)
        self.runner = self.region.runner_of(self.program)
        state, written = self.state(), _written_by(self.program)
        shown = {name for name in written if all(state[name] is not it for it in self._held.values())}
        if hasattr(self.runner, "load_constants"):  # a package shows its state only in tensors that it is lent
            lent = (name for name in shown & {*self.runner.get_constant_fqns()} if not name.endswith(_NEVER_READ))
            self._written = {name: state[name].clone() for name in lent}
            if self._written:
                self.runner.load_constants(self._written, check_full_update=False, user_managed=True)
        else:
            self._written = {name: operator.attrgetter(name)(self.runner) for name in shown}
        self._hidden = written - {*self._written}

    def _load(self) -> None:
        """The file's state is its own, and is never replaced by the model's."""
        buffers = dict(self.module.named_buffers(remove_duplicate=False))
        self.runner = load_artifact(self.region.artifact, self.region.stage == "packaging", self.module)
        if isinstance(self.runner, torch.nn.Module):
            alike = {name: it.shape for name, it in buffers.items() if is_plain_tensor(it) and 0 not in it.stride()}
            self._written = {name: it for name, it in self.runner.named_buffers() if alike.get(name) == it.shape}
        self._hidden = {*buffers} - {*self._written}

    def inputs(self, arguments: Arguments) -> Arguments:
        def without_held(path: str, leaf: Any) -> Any:
            if path in self._held and leaf is not self._held[path]:
                raise ValueError(f"it was exported with another {type(leaf).__name__} among its arguments")
            return None if path in self._held else leaf

        return with_leaves(arguments, without_held) if self._held else arguments

    def run(self, arguments: Arguments) -> Any:
        args, kwargs = self.inputs(arguments)
        has_casts = self.region.stage in ("decomposing", "packaging")  # those of autocast are in its graph by now
        try:
            with torch._C._DisableAutocast() if has_casts else contextlib.nullcontext():
                return self.runner(*args, **kwargs)
        finally:
            _copy_between(self.state(), self._written)
            self._stamps = self._stamps_now()


def _copy_between(targets: Tensors, sources: Tensors) -> None:
    for name in targets.keys() & sources.keys():
        if targets[name] is not sources[name]:
            targets[name].detach().copy_(sources[name])


def _written_by(program: Any) -> set[str]:
    """Tracing has counted the writes to each input, but for assignments and for those to running statistics."""
    assigned = {node.args[0] for node in program.graph.nodes if node.target is torch.ops.aten.copy_.default}
    inputs = zip(program.graph_signature.input_specs, program.graph.nodes, strict=False)
    written = {
        spec.target for spec, node in inputs if node in assigned or getattr(node.meta.get("val"), "_version", False)
    }
    nodes = (node for module in program.graph_module.modules() for node in module.graph.nodes)
    if any(_NORM.search(str(node.target)) and any(it is True for it in node.args[5:6]) for node in nodes):
        written |= {name for name, it in program.named_buffers() if it.ndim == 1}
    return written - {None}


def as_module(function: Any, held: dict[str, Any]) -> torch.nn.Module:
    """Export takes only a module. This one has the function's signature, and owns the modules that it reaches."""
    if isinstance(function, torch.nn.Module):
        return function
    module, names, seen = torch.nn.Module(), dict[str, str](), set[torch.nn.Module]()
    for found in Reach(function, held.values()).objects:
        if isinstance(found, torch.nn.Module) and found not in seen:
            module.add_module(f"module{len(module._modules)}", found)
            seen.update(found.modules())
    for path, leaf in held.items():
        if isinstance(leaf, torch.Tensor):
            module.register_buffer(names.setdefault(path, f"buffer{len(names)}"), leaf)

    def put_back(path: str, leaf: Any) -> Any:
        return getattr(module, names[path]) if path in names else held.get(path, leaf)

    def forward(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = with_leaves((args, kwargs), put_back) if held else (args, kwargs)
        return function(*args, **kwargs)

    with contextlib.suppress(TypeError, ValueError):  # a builtin has none
        signature = inspect.signature(function)  # the code of a graph has a self of its own
        renamed = [it.replace(name="owner") if it.name == "self" else it for it in signature.parameters.values()]
        vars(forward)["__signature__"] = signature.replace(parameters=renamed)
    module.forward = forward
    return module
