"""From a seed and an index to a program on disk, and the test that keeps its smaller forms defined."""

from __future__ import annotations

import math
import random
import re
import warnings
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from compile_suite.hunting.generating.allowance import small_allowance
from compile_suite.hunting.generating.builder import Builder, Manner, run_defined
from compile_suite.hunting.generating.dealing import Dealer
from compile_suite.hunting.generating.defined import Undefined
from compile_suite.hunting.generating.operators import feed
from compile_suite.hunting.generating.stock import stock
from compile_suite.hunting.generating.themes import THEMES, python, training
from compile_suite.hunting.programs import Generated, Move
from compile_suite.shrinking import running, values
from compile_suite.shrinking.listing import Invocation, Listing, Sizes, Step
from compile_suite.shrinking.prepared import Edit, Prepared
from compile_suite.shrinking.values import Recipe, Values

_MOST_WRITTEN = 1000  # elements of input that a script spells out
_ALIKE = 5  # programs in a row share a theme and a manner, and so need about as many kernels

# A number or a size becomes symbolic at the second call, and only the third reuses that graph.
_MANNERS = [
    *[Manner()] * 3,
    *[Manner(backward=True)] * 2,
    Manner(3, other_scalars=True),
    Manner(3, other_scalars=True, other_shapes=True),
    Manner(3, other_scalars=True, other_shapes=True, sizes=Sizes.DYNAMIC),
    Manner(2, backward=True, other_scalars=True, other_shapes=True, sizes=Sizes.DYNAMIC),
]
_OWN_MANNERS = {
    python: _MANNERS[2:],  # Dynamo folds arithmetic on numbers that never change
    training: [manner for manner in _MANNERS if manner.backward],
}


def generate(seed: int, index: int, device: str, cache: Path, folder: Path) -> Generated | None:
    """It is built on the CPU, where a bad index is an exception. There is none if the device cannot run it."""
    warnings.simplefilter("ignore")
    lap, place = divmod(index // _ALIKE, len(THEMES))
    theme = THEMES[place]
    groups = lap * THEMES.count(theme) + THEMES[:place].count(theme)
    manner = Dealer(seed, groups, ()).hand(f"manners of {theme.__name__}", _OWN_MANNERS.get(theme, _MANNERS), 1)[0]
    rng = random.Random(f"{seed} {index}")
    builder = Builder(rng, manner)
    dealer = Dealer(seed, groups * _ALIKE + index % _ALIKE, stock(cache))
    with small_allowance():
        theme(builder, dealer)
        while not builder.aten:  # eager refused every step
            feed(builder, builder.tensor())
    listing = builder.finished()
    listing = replace(listing, steps=(*(_step_on(device, step, builder.inputs[0]) for step in listing.steps),))
    try:
        calls = [_inputs_on(device, {name: inputs[name] for name in listing.inputs}) for inputs in builder.inputs]
    except (RuntimeError, TypeError):  # the device lacks a dtype, or strides
        return None
    listing = _stored(listing, calls, folder / f"{index}")
    if device != "cpu" and not _runs(listing):
        return None
    return Generated(index, listing, frozenset(builder.operators), frozenset(builder.aten), manner.other_scalars)


def prepare(parent: Listing, child: Listing, edit: Edit, folder: Path) -> Prepared | None:
    """As the shrinker's, for a child that is still defined. A recipe cannot stand in a script's file of inputs."""
    warnings.simplefilter("ignore")
    given = values.stored(parent.calls[0].files)
    has_recipes = any(isinstance(given.get(name), Recipe) for name in child.inputs)
    prepared = running.prepare(parent, child, edit, folder, math.inf if has_recipes else _MOST_WRITTEN)
    return prepared if prepared and not (has_recipes and None in prepared.written) and _runs(prepared.listing) else None


def _runs(listing: Listing) -> bool:
    try:
        for call in listing.calls:
            run_defined(listing, values.stored(call.files))
    except (Exception, Undefined):
        return False
    return True


def _stored(listing: Listing, calls: list[Values], stem: Path) -> Listing:
    files = [stem.with_suffix(f".{number}.pt") for number in range(len(calls))]
    for inputs, file in zip(calls, files, strict=True):
        torch.save(inputs, file)
    return replace(listing, calls=(*(Invocation(number, (file,)) for number, file in enumerate(files, 1)),))


def _source_on(device: str, source: str) -> str:
    if device == "cpu":
        return re.sub(r", device='cpu'|\.to\('cpu'\)$", "", source)
    return source.replace("autocast('cpu'", f"autocast({device.partition(':')[0]!r}").replace("'cpu'", repr(device))


def _step_on(device: str, step: Step, inputs: Values) -> Move:
    """It also gets the imports of the inputs that it uses."""
    assert isinstance(step, Move)
    sources = [it.source for name in step.uses if isinstance(it := inputs.get(name), Recipe)]
    needed = {module for module in ("collections", "types") for source in sources if source.startswith(module)}
    return replace(
        step,
        code=_source_on(device, step.code),
        blocks=(*(_source_on(device, block) for block in step.blocks),),
        imports=(*sorted({*step.imports, *needed}),),
        plainer=(*(_step_on(device, it, inputs) for it in step.plainer),),
    )


def _inputs_on(device: str, inputs: Values) -> Values:
    storages: dict[torch.UntypedStorage, torch.Tensor] = {}
    tensors: dict[int, torch.Tensor] = {}
    users = Counter(tensor.untyped_storage() for tensor in values.tensors_in(inputs))

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        if users[storage := tensor.untyped_storage()] == 1 and values.is_compact({"": tensor}):
            return tensor.detach().to(device).requires_grad_(tensor.requires_grad)
        whole = storages.setdefault(storage, tensor.detach().new_empty(0).set_(storage).to(device))
        view = whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        return tensors.setdefault(id(tensor), view.detach().requires_grad_(tensor.requires_grad))

    placed: dict[str, Any] = tree_map_only(Recipe, lambda it: Recipe(_source_on(device, it.source)), inputs)
    return tree_map_only(torch.Tensor, moved, placed)
