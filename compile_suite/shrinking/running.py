"""Runs a listing in a child: whole for the engine, and step by step to find the inputs of a smaller one."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from compile_suite.eager.tensors import generator_states, is_traced, storage_of
from compile_suite.scripts.layout import within
from compile_suite.shrinking import values
from compile_suite.shrinking.listing import Invocation, Listing, Step
from compile_suite.shrinking.prepared import Edit, Form, Prepared
from compile_suite.shrinking.values import Recipe, Values
from compile_suite.standalone.run import Driver, seed_everything

_MODULE = "shrunk_listing"


def set_up(listing: Listing) -> Values:
    """Applies the settings, and returns the globals of the program."""
    home = sys.modules[_MODULE] = ModuleType(_MODULE)  # Dynamo may import the module of a function
    names: Values = vars(home)
    for module in ("torch._inductor.config", "torch._functorch.config", *listing.imports()):
        exec(f"import {module}", names)
    exec("\n".join([*listing.settings, *listing.definitions()]), names)
    return names


@contextlib.contextmanager
def _inside(blocks: tuple[str, ...]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for block in blocks:
            stack.enter_context(eval(block, {"torch": torch}))
        yield


def call_listing(driver: Driver, listing: Listing) -> None:
    names = set_up(listing)
    exec(compile("\n".join(listing.function()), "listing.py", "exec"), names)
    program, keywords = names["program"], {key: eval(source, names) for key, source in listing.all_keywords().items()}
    bind = driver.region(*((torch.compile(program, **keywords), {}) if "backend" in keywords else (program, keywords)))
    held: Values = {}
    for call in listing.calls:
        inputs = {**names, **values.load(call.files), **held}
        exec("\n".join([*listing.marks(), *(() if held else listing.holding())]), inputs)
        held = {name: inputs[name] for name in listing.inputs if name in listing.held}
        bound = bind(tuple(inputs[name] for name in listing.inputs), {})
        driver.attempt(bound, context=_inside(call.blocks), backward="owed" if listing.backward else None)


class _Stepper:
    """One eager call, a step at a time."""

    def __init__(self, names: Values, inputs: Values, call: Invocation) -> None:
        self.values, self.error, self.raising = {**names, **inputs}, "", ""
        self._storages: dict[torch.UntypedStorage, int] = {}
        self.forms = {name: self._form(value, []) for name, value in inputs.items()}
        # An inference tensor does not count the writes to it.
        self._blocks = tuple(block.replace("inference_mode()", "no_grad()") for block in call.blocks)

    def run(self, step: Step) -> None:
        if self.error:
            return
        used = [it for it in values.tensors_in([self.values[name] for name in step.uses]) if not it.is_inference()]
        versions = [tensor._version for tensor in used]
        try:
            exec("\n".join(within([((*self._blocks, *step.blocks), step.text)])), self.values)
        except Exception as error:
            kind = next(it for it in type(error).__mro__ if it.__module__.partition(".")[0] in ("builtins", "torch"))
            self.error, self.raising = f"{kind.__module__}.{kind.__name__}".removeprefix("builtins."), step.name
            return
        changed = [tensor for tensor, version in zip(used, versions, strict=True) if tensor._version != version]
        self.forms[step.name] = self._form(self.values.get(step.name), changed)

    def _form(self, value: Any, changed: list[torch.Tensor]) -> Form:
        form = Form(memory=self._memory(values.tensors_in(value)), writes=self._memory(changed))
        if isinstance(value, torch.Tensor) and not value.is_nested:
            return replace(form, shape=tuple(value.shape), dtype=str(value.dtype))
        return form

    def _memory(self, tensors: list[torch.Tensor]) -> frozenset[int]:
        storages = [storage_of(tensor) for tensor in tensors if not is_traced(tensor)]
        return frozenset(self._storages.setdefault(it, len(self._storages)) for it in storages if it is not None)


def _inputs_of(child: Listing, parent: Listing, call: Invocation, names: Values) -> Values | None:
    """Each input of the child as the parent has it just before the child's first use, since later steps may write."""
    stepper, copier = _Stepper(names, values.load(call.files), call), values.Copier()
    wanted, uses = {*child.inputs}, {step.name: step.uses for step in child.steps}
    found = {name: it for name, it in values.stored(call.files).items() if name in wanted and isinstance(it, Recipe)}

    def take(needed: Any) -> None:
        for name in wanted.intersection(needed, stepper.forms).difference(found):
            if values.is_storable(stepper.values[name]):
                found[name] = copier(stepper.values[name])

    for step in parent.steps:
        take(uses.get(step.name, ()))
        if len(found) == len(wanted):
            break
        stepper.run(step)
    take(wanted)
    return {name: found[name] for name in child.inputs} if len(found) == len(wanted) else None


def _stepped(listing: Listing, call: Invocation, names: Values, edit: Edit | None = None) -> _Stepper:
    inputs = values.load(call.files)
    stepper = _Stepper(names, values.edited(inputs, edit) if edit else inputs, call)
    for step in listing.steps:
        stepper.run(step)
    return stepper


def _with_copies_to_write_to(listing: Listing, names: Values) -> Listing:
    """An input that had a history is now a leaf, and autograd lets no step write to a leaf."""
    call = listing.calls[-1]
    forms, inputs = _stepped(listing, call, names, Edit(detach=True)).forms, values.load(call.files)
    for name in listing.inputs:
        writers = [step for step in listing.steps if forms.get(step.name, Form()).writes & forms[name].memory]
        if writers and getattr(inputs[name], "requires_grad", False) and type(inputs[name]) is torch.Tensor:
            copy = replace(writers[0], name=f"{name}_copy", code=f"${name}.clone()", operator="clone", assigns=True)
            steps = (step.using(name, copy.name) for step in listing.steps)
            listing = replace(listing, steps=(replace(copy, blocks=()), *steps))
    return listing


def prepare(parent: Listing, child: Listing, edit: Edit, folder: Path, most_written: float = 64) -> Prepared | None:
    """Store the child's inputs, and run it in eager. There is no answer if some input cannot be had.

    The inputs of a call are also given as source, if they have at most ``most_written`` elements.
    """
    names, prepared, calls = set_up(parent), Prepared(child), []
    depth = torch._C._functorch.get_dynamic_layer_stack_depth
    seed_everything()
    for index, call in enumerate(child.calls):
        if (inputs := _inputs_of(child, parent, call, names)) is None or depth():
            return None
        inputs = values.edited(inputs, edit)
        try:
            torch.save(inputs, file := folder / f"{index}.pt")
        except RuntimeError:  # views of one storage with two dtypes
            return None
        calls.append(replace(call, files=(file,)))
        prepared.written.append(values.written(inputs, most_written))
        _describe_inputs(prepared, inputs)
    child, generator = replace(child, calls=tuple(calls)), generator_states()
    steppers = [_stepped(child, call, names) for call in calls]
    if steppers[-1].error and prepared.needs_gradients:
        child = _with_copies_to_write_to(child, names)
        steppers = [_stepped(child, call, names) for call in calls]
    last = steppers[-1]
    prepared.varying = {name: _varying([it.forms[name].shape for it in steppers]) for name in child.inputs}
    outputs = [it for it in child.outputs if it not in last.forms or values.is_storable(last.values[it])]
    prepared.listing, prepared.forms, prepared.raising = replace(child, outputs=(*outputs,)), last.forms, last.raising
    prepared.errors, prepared.draws = [stepper.error for stepper in steppers], generator != generator_states()
    return None if depth() else prepared


def _varying(shapes: list[tuple[int, ...] | None]) -> list[int]:
    return [axis for axis, sizes in enumerate(zip(*(it or () for it in shapes), strict=False)) if len({*sizes}) > 1]


def _describe_inputs(prepared: Prepared, inputs: Values) -> None:
    tensors = [tensor for tensor in values.tensors_in(inputs) if not tensor.is_nested]
    prepared.compact &= values.is_compact(inputs)
    prepared.needs_gradients |= any(tensor.requires_grad for tensor in tensors)
    prepared.sizes |= {size for tensor in tensors for size in tensor.shape}
    prepared.elements = max(prepared.elements, sum(tensor.numel() for tensor in tensors))
