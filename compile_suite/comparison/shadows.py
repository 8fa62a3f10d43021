"""The float64 runs.

The program runs unchanged. Beside each tensor that the region touches lives a float64 shadow, and each operator
runs on the shadows too. So random numbers, autocast, explicit casts and closures need no help from the user.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from compile_suite.comparison.escapes import marking_escapes
from compile_suite.comparison.jitter import MANY_TERMS, accumulate_, amplitude, drift, jitter_, push_
from compile_suite.comparison.operators import (
    cancelled_size,
    checks_finiteness,
    is_approximated,
    is_inexact,
    is_written_cast,
    name_of,
    rounding_dtype,
)
from compile_suite.comparison.tf32 import COARSE, operand_rounding
from compile_suite.comparison.widening import Shadows, home, widened
from compile_suite.eager.adapter import Eager
from compile_suite.eager.marks import Mark
from compile_suite.eager.passive import (
    PassiveMode,
    Rewind,
    always_draws,
    has_subclass,
    in_backward,
    is_faking,
    tensors_in,
    written_by,
)
from compile_suite.eager.steps import Steps, chooses
from compile_suite.eager.tensors import has_values, storage_of, unobserved
from compile_suite.model.mode import Setup
from compile_suite.model.traits import Traits

# Their operators talk to other processes or tools, and must not be called twice.
_WITH_EFFECTS = ("c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "profiler", "symm_mem")
_COLLECTIVES = ("c10d", "_c10d_functional")
_LOCAL, _POINT_TO_POINT = ("wait_tensor", "_wrap_tensor_autograd", "check_for_nan"), ("send", "recv")


class _ShadowMode(PassiveMode):
    def __init__(self, seed: int, sign: int, keeps_casts: bool, traits: Traits) -> None:
        super().__init__()
        self.shadows, self.steps = Shadows(), Steps()
        self.in_region = False
        self._undelivered: set[Any] = set()  # storages
        self._in_flight: collections.deque[Any] = collections.deque(maxlen=64)  # a send ends if its work is freed
        self._seed, self._sign, self._keeps_casts, self._traits = seed, sign, keeps_casts, traits

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, is_plain = kwargs or {}, isinstance(func, torch._ops.OpOverload)
        if is_faking():
            return func(*args, **kwargs)
        if is_plain and has_subclass(types):
            return NotImplemented
        inputs = tensors_in((args, kwargs))
        is_view = is_plain and (func.is_view or torch.Tag.inplace_view in func.tags)
        if self.in_region and func is torch.ops.aten.lift_fresh.default and _is_numpys(args[0]):
            self.steps.marks.meet(Mark.NUMPY)
        if is_plain and func.namespace in _COLLECTIVES and inputs:
            return self._communicate(func, args, kwargs)
        if func is torch.ops.aten.copy_.default and self._is_delivery(*args[:2]):
            return func(*args, **kwargs)
        # The backward of a linear region reads only its cotangents, which have no shadows.
        if is_view or not (self.in_region or in_backward() or any(map(self.shadows.has, inputs))):
            return func(*args, **kwargs)
        written = written_by(func, args, kwargs) if is_plain else []
        with contextlib.suppress(RuntimeError):
            for tensor in written:
                self.steps.forget(tensor)
                self.shadows.of(tensor)  # from the values before the write
        is_custom = is_plain and func.namespace != "aten"
        may_draw = not is_plain or is_custom or torch.Tag.nondeterministic_seeded in func.tags
        rewind = Rewind((args, kwargs), inputs[0].device) if may_draw and inputs and has_values(inputs[0]) else None
        result = func(*args, **kwargs)
        self.steps.marks.pass_on(inputs, tensors_in(result) + written)
        drew = always_draws(func) or bool(rewind and rewind.drew)
        with contextlib.suppress(Exception):  # such as for want of a float64 kernel
            if func is torch.ops.aten.native_dropout.default and drew:
                scale = 1 / (1 - args[1]) if args[1] < 1 else 0
                self.shadows.assign(result[0], self.shadows.of(args[0]) * result[1].to(home(args[0].device)) * scale)
                return result
            # cuDNN's attention does not refuse float64, and reads it as float16.
            if not (is_custom or drew or "empty" in func.__name__ or "cudnn_attention" in func.__name__):
                return self._repeat_in_float64(func, args, kwargs, written, result)
        self._traits.has_narrow_backward |= in_backward() and "attention" in func.__name__ and not is_custom
        for bounded in (False, True):  # a probe may push a probability past 1
            with contextlib.suppress(Exception), rewind.again() if rewind else contextlib.nullcontext():
                if self._repeat_in_own_dtype(func, args, kwargs, written, result, bounded):
                    return result
                break  # only an error is worth a second try
        for tensor in written:  # the shadows restart from the real values
            with contextlib.suppress(RuntimeError):
                self.shadows.assign(tensor, tensor.clone())
        return result

    def _communicate(self, func: Any, args: Any, kwargs: Any) -> Any:
        """The shadows take the same way first. Every rank must do so, whether or not its own tensors have any."""
        inputs = tensors_in((args, kwargs))
        if name_of(func) in _LOCAL or not any(map(is_inexact, inputs)):
            return func(*args, **kwargs)
        wide_args, wide_kwargs = tree_map_only(torch.Tensor, self.shadows.of, (args, kwargs))
        wide = func(*wide_args, **wide_kwargs)
        for part in () if name_of(func) in _POINT_TO_POINT else tree_leaves(wide):
            if hasattr(part, "wait"):
                part.wait()
            elif func.namespace != "c10d":
                torch.ops._c10d_functional.wait_tensor(part)
        self._in_flight.append(wide)
        result = func(*args, **kwargs)
        if func.namespace == "c10d" and "reduce_scatter" in func.__name__ and inputs[0].is_cpu:
            self._undelivered.update(map(storage_of, tensors_in(args[0])))
        self.steps.marks.pass_on(inputs, inputs + tensors_in(result))
        for tensor, shadow in zip(tensors_in(result), tensors_in(wide), strict=True):
            if not any(storage_of(tensor) is storage_of(given) for given in inputs):
                self.shadows.assign(tensor, shadow)
            if self._seed and "reduce" in func.__name__ and is_inexact(tensor) and not self._sign:
                self._accumulate(inputs, tensor, torch.distributed.get_world_size(), tensor.dtype)
        return result

    def _is_delivery(self, target: torch.Tensor, source: torch.Tensor) -> bool:
        """Gloo copies the result of a reduce-scatter into place when it is waited for. The shadow is there already."""
        if is_delivery := storage_of(target) in self._undelivered and not self.shadows.has(source):
            self._undelivered.remove(storage_of(target))
        return is_delivery

    def _repeat_in_own_dtype(
        self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor], result: Any, bounded: bool
    ) -> bool:
        """A random or custom operator gets the shadows, rounded, so that earlier noise passes through it."""
        inputs, outputs = tensors_in((args, kwargs)), tensors_in(result)
        pointless = "empty" in func.__name__ or not (outputs or written) or all(map(self._is_unrounded, inputs))
        if pointless or func.namespace in _WITH_EFFECTS:
            return False
        copies = {id(tensor): tensor.detach().clone().copy_(self.shadows.of(tensor)) for tensor in inputs}
        for tensor in inputs if bounded else ():
            copies[id(tensor)].clamp_(*tensor.aminmax())
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: copies[id(tensor)], (args, kwargs))
        again = [*tensors_in(func(*args, **kwargs)), *(copies[id(tensor)] for tensor in written)]
        for tensor, other in zip(outputs + written, again, strict=True):
            self.shadows.assign(tensor, other)
        return True

    def _repeat_in_float64(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor], result: Any) -> Any:
        inputs, outputs = tensors_in((args, kwargs)), tensors_in(result)
        inexact = list({id(tensor): tensor for tensor in outputs + written if is_inexact(tensor)}.values())
        if not inexact and not isinstance(result, float) and not written and not any(map(self._may_flip, inputs)):
            return result  # a comparison or an index of given values has one right answer
        dtype = rounding_dtype(func, kwargs, inputs, inexact)
        terms = max((tensor.numel() for tensor in inputs), default=1) / max(1, inexact[0].numel()) if dtype else 1
        is_cast = dtype is not None and is_written_cast(func, inexact[0])
        mark = Mark.CAST if is_cast else Mark.NARROW if dtype and dtype.itemsize == 2 else Mark.NONE
        if coarse := operand_rounding(name_of(func), inexact[0].device) if dtype == torch.float32 else None:
            dtype = coarse[1]
            self._traits.coarse.add(f"float32 {coarse[0]} round their operands to {COARSE[dtype]}")

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return widened(value)
            if isinstance(value, torch.device):
                return home(value)
            if not isinstance(value, torch.Tensor):
                return value
            private = self.shadows.borrowed(value)
            shadow = self.shadows.of(value) if private is None else private
            if not (dtype and self._seed and not self._sign and is_inexact(shadow) and shadow.layout == torch.strided):
                return shadow
            moved = shadow.resolve_conj()
            moved = moved.clone(memory_format=torch.contiguous_format) if private is None else moved
            jitter_(_as_real(moved), dtype, amplitude(dtype, terms), self._seed)
            return shadow.copy_(moved) if any(value is tensor for tensor in written) else moved

        wide = func(*tree_map(widen, args), **tree_map(widen, kwargs))
        if isinstance(result, (float, int)):
            self._note_escape(inputs, [(result, wide)])
            self.steps.note_escaping_indices(inputs[0])
            return wide if isinstance(result, float) else result
        if (is_cast and _overflows(inputs[-1], inexact[0])) or _finds_overflow(func, args, result, wide):
            mark |= Mark.OVERFLOW
        if is_approximated(func, inexact):
            mark |= Mark.APPROXIMATE
        self.steps.marks.pass_on(inputs, outputs + written, mark)
        if inputs and outputs and not (self._seed or written):
            self._note_choice(func, args, kwargs, inputs[0], outputs[-1])
        for tensor, shadow in zip(outputs, tensors_in(wide), strict=True):
            if tensor.layout != torch.strided or not any(storage_of(tensor) is storage_of(given) for given in inputs):
                self.shadows.assign(tensor, shadow)
        for tensor in inexact:
            if tensor.itemsize == 1 or (is_cast and self._keeps_casts):
                self.shadows.of(tensor).copy_(self.shadows.of(tensor).to(tensor.dtype))
            elif not (dtype and self._seed and tensor.layout == torch.strided and tensor.numel()):
                continue
            elif self._sign:
                self._push(func, inputs, tensor, terms, dtype if coarse else tensor.dtype.to_real())
            elif terms >= MANY_TERMS:
                self._accumulate(inputs, tensor, terms, dtype)
        return result

    def _note_escape(self, inputs: list[torch.Tensor], pairs: Iterable[tuple[Any, Any]]) -> None:
        """What the program means is no flip: an overflow, or a cast that only the exact run does without."""
        meant = Mark.OVERFLOW if self._seed else Mark.OVERFLOW | Mark.CAST
        is_meant = any(self.shadows.differs(tensor) and self.steps.marks.of(tensor) & meant for tensor in inputs)
        for real, wide in pairs:
            self.steps.note_escape(real, real if is_meant else wide)

    def _note_choice(self, func: Any, args: Any, kwargs: Any, first: torch.Tensor, last: torch.Tensor) -> None:
        if chooses(name_of(func), first, last):
            self.steps.note_choice(func, args, kwargs, self.shadows.of(first), last)
        elif name_of(func) in ("_to_copy", "clone") and (choice := self.steps.choice_behind(first)):
            self.steps.keep(last, choice)

    def listing(self) -> contextlib.AbstractContextManager[Any]:
        """``tolist`` reads memory without an operator. Make it do as ``item`` does."""
        tolist = torch.Tensor.tolist

        def shadowed(tensor: torch.Tensor) -> Any:
            real = tolist(tensor)
            with unobserved():
                if type(tensor) is not torch.Tensor or not self._may_flip(tensor):
                    return real
                self.steps.note_escaping_indices(tensor)
                wide = tolist(self.shadows.of(tensor))
                self._note_escape([tensor], zip(tree_leaves(real), tree_leaves(wide), strict=True))
            return wide if is_inexact(tensor) else real

        return mock.patch.object(torch.Tensor, "tolist", shadowed)

    def _push(
        self, func: Any, inputs: list[torch.Tensor], real: torch.Tensor, terms: float, dtype: torch.dtype
    ) -> None:
        shadow = self.shadows.of(real)
        moved = shadow.resolve_conj().contiguous()
        drifts = drift(dtype, terms, max(inputs, key=torch.numel, default=real))
        size = self._sign * (amplitude(dtype, terms, generous=True) + drifts)
        floor = cancelled_size(func, inputs, _as_real(moved), terms)
        push_(_as_real(moved), _as_real(real.resolve_conj()), size, floor, self._seed)
        shadow.copy_(moved)

    def _accumulate(self, inputs: list[torch.Tensor], real: torch.Tensor, terms: float, dtype: torch.dtype) -> None:
        shadow = self.shadows.of(real)
        moved = shadow.resolve_conj().contiguous()
        accumulate_(_as_real(moved), dtype, terms, drift(dtype, terms, max(inputs, key=torch.numel)), self._seed)
        shadow.copy_(moved)

    def _may_flip(self, tensor: torch.Tensor) -> bool:
        return self.steps.choice_behind(tensor) is not None or not self._is_unrounded(tensor)

    def _is_unrounded(self, tensor: torch.Tensor) -> bool:
        if not self.shadows.differs(tensor) or tensor.layout != torch.strided:
            return True
        shadow = self.shadows.of(tensor)
        return bool(torch.isclose(shadow, tensor.to(shadow), rtol=0, atol=0, equal_nan=True).all())


def _is_numpys(tensor: torch.Tensor) -> bool:
    storage = storage_of(tensor)
    return storage is not None and is_inexact(tensor) and not storage.resizable()


def _overflows(before: torch.Tensor, after: torch.Tensor) -> bool:
    return after.layout == torch.strided and bool((after.isinf() & before.isfinite().to(after.device)).any())


def _finds_overflow(func: Any, args: Any, result: Any, wide: Any) -> bool:
    return checks_finiteness(func, args) and result.layout == torch.strided and not wide.to(result).equal(result)


def _as_real(values: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(values) if values.is_complex() else values


class Float64(Eager):
    """Seed 0 gives the float64 reference.

    Any other seed gives a sample of rounding noise, by moving each operator's inputs. With a ``sign`` of 1 or -1 it
    gives one of a pair of edge probes instead, which move each operator's results, further and in opposite ways.
    With ``keeps_casts``, the shadows are rounded wherever the program itself casts to fewer bits.
    """

    def __init__(self, setup: Setup, seed: int, sign: int = 0, keeps_casts: bool = False) -> None:
        super().__init__(setup)
        self._mode = _ShadowMode(seed, sign, keeps_casts, self.traits)
        self._escapes = marking_escapes(self._mode.steps.marks, lambda: self._mode.in_region, 0 if sign else seed)
        self.steps = self._mode.steps

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode.watching(), self._mode.listing(), self._escapes:
            yield

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        with (
            mock.patch.object(self._mode, "in_region", True),
            mock.patch.object(self._mode.steps.marks, "in_this_call", Mark.NONE),
        ):
            yield

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        shadows = self._mode.shadows
        return shadows.of(tensor) if shadows.differs(tensor) else tensor
