"""The operators of ``op_db``, each with ways to call it that can be printed."""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
import random
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compile_suite.caches.store import cached
from compile_suite.eager.passive import tensors_in
from compile_suite.hunting.generating.defined import Defined, Undefined
from compile_suite.shrinking.printing import literal
from compile_suite.standalone.samples import described_operators

DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.complex64),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
_SAMPLES_READ, _USAGES_KEPT, _MOST_ELEMENTS = 60, 12, 700
# Their results are uninitialised, or depend on memory that is not the tensor's own.
_LEFT_OUT = re.compile(r"empty|resize|as_strided|jiterator|sparse|_lowrank|^torch\.|max_unpool")
# These do not check what they assume of their arguments, or have several right answers.
_FUSSY = re.compile(
    r"^_[a-z]|^native_|^linalg\.|^(lu|cholesky|svd|qr|geqrf|ormqr|pinverse|logdet|triangular_solve)"
    r"|searchsorted|bucketize|ctc_loss|embedding_bag|fractional|histogram|unravel_index"
)


class Given(NamedTuple):
    """A tensor of a sample."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    elements: list[Any]
    follows: bool  # whether it has the dtype that the operator is tried with

    def tensor(self) -> torch.Tensor:
        return torch.tensor(self.elements, dtype=self.dtype).reshape(self.shape)


class Usage(NamedTuple):
    arguments: tuple[str, ...]  # as source, in which {0} stands for the first slot
    slots: tuple[Given | int | float, ...]


@dataclass(frozen=True)
class Operator:
    name: str
    function: str  # such as torch.add; a method has no dot
    usages: tuple[Usage, ...]
    dtypes: tuple[torch.dtype, ...]
    elementwise: bool
    fussy: bool
    has_in_place: bool
    lowerings: frozenset[str]  # the ATen operators of its samples for which Inductor writes code of its own

    def call(self, arguments: tuple[str, ...], in_place: bool = False) -> str:
        return _spelled(f"{self.name}_" if in_place else self.function, arguments)


@functools.cache
def stock(cache: Path) -> list[Operator]:
    """Reading ``op_db`` takes half a minute, so the answer is kept."""
    key = torch.__version__, [Path(__file__).with_name(name).read_bytes() for name in ("stock.py", "defined.py")]
    operators: list[Operator] = pickle.loads(cached(cache / "operators", key, lambda: pickle.dumps([*_operators()])))
    return operators


def _operators() -> Iterator[Operator]:
    from torch._inductor import decomposition, lowering
    from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo

    warnings.simplefilter("ignore")
    own = ({*lowering.lowerings} - lowering.fallbacks) | {*decomposition.select_decomp_table()}
    lowered = {it.overloadpacket.__name__.removesuffix("_") for it in own if hasattr(it, "overloadpacket")}
    for entry in described_operators().values():
        dtypes = tuple(dtype for dtype in DTYPES if dtype in entry.supported_dtypes("cpu"))
        if _LEFT_OUT.search(entry.full_name) or not dtypes:
            continue
        torch.manual_seed(0)
        random.seed(0)
        samples = [*itertools.islice(entry.sample_inputs("cpu", dtypes[0]), _SAMPLES_READ)]
        random.shuffle(samples)
        for function in (f"torch.{entry.name}", entry.name):
            seen: set[str] = set()
            found = filter(None, (_usage(entry, function, sample, dtypes[0], seen) for sample in samples))
            if usages := tuple(itertools.islice(found, _USAGES_KEPT)):
                yield Operator(
                    name=entry.name,
                    function=function,
                    usages=usages,
                    dtypes=dtypes,
                    elementwise=isinstance(entry, (BinaryUfuncInfo, UnaryUfuncInfo)),
                    fussy=bool(_FUSSY.search(entry.name)),
                    has_in_place=hasattr(torch.Tensor, f"{entry.name}_"),
                    lowerings=frozenset(seen & lowered),
                )
                break


def _spelled(function: str, arguments: tuple[str, ...]) -> str:
    if "." in function:
        return f"{function}({', '.join(arguments)})"
    return f"{arguments[0]}.{function}({', '.join(arguments[1:])})"


def _usage(entry: Any, function: str, sample: Any, dtype: torch.dtype, seen: set[str]) -> Usage | None:
    """There is one if the sample is small and defined, and its printed form gives what the entry itself gives."""
    slots: list[Given | int | float] = []

    def source(value: Any, nested: bool = False) -> str:
        if isinstance(value, (list, tuple)):
            items = ", ".join(source(item, nested=True) for item in value)
            return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
        if isinstance(value, torch.Tensor):
            slots.append(Given((*value.shape,), value.dtype, value.flatten().tolist(), value.dtype == dtype))
        elif type(value) in (int, float) and not nested:
            slots.append(value)
        elif text := literal(str(value) if isinstance(value, torch.device) else value):
            return text
        else:
            raise TypeError
        return f"{{{len(slots) - 1}}}"

    given = [sample.input, *sample.args]
    with contextlib.suppress(Exception, Undefined):  # each is a reason to do without this sample
        if sum(tensor.numel() for tensor in tensors_in([given, sample.kwargs])) <= _MOST_ELEMENTS:
            arguments = (*map(source, given), *(f"{key}={source(it)}" for key, it in sample.kwargs.items()))
            values = [slot.tensor() if isinstance(slot, Given) else slot for slot in slots]
            code = _spelled(function, arguments).format(*(f"values[{index}]" for index in range(len(values))))
            with Defined(tensors_in(values)) as watch:
                result = eval(code, {"torch": torch, "values": values})
            torch.testing.assert_close(result, entry.op(*given, **sample.kwargs), equal_nan=True)
            seen.update(watch.seen)
            return Usage(arguments, (*slots,)) if tensors_in(result) else None
    return None
