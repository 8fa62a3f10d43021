"""The kinds of program. Each builds one around the cards that it is dealt."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import torch

from compile_suite.hunting.generating import module_forms, python_forms
from compile_suite.hunting.generating.builder import Builder
from compile_suite.hunting.generating.dealing import Dealer
from compile_suite.hunting.generating.forms import SCALARS, Form, apply, apply_any
from compile_suite.hunting.generating.inputs import some_shape
from compile_suite.hunting.generating.operators import call_operator, feed
from compile_suite.hunting.generating.tensor_forms import (
    ARITHMETIC,
    COPIES,
    EVERYDAY,
    PROMOTIONS,
    REDUCTIONS,
    VIEWS,
    WRITES,
)
from compile_suite.shrinking.values import Recipe

_OVERLAPS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    lambda tensor: tensor,
    lambda tensor: tensor[1:],
    lambda tensor: tensor[..., ::2],
    lambda tensor: tensor.transpose(0, -1),
    lambda tensor: tensor[..., -1:],
]
_AUTOCAST = ("torch.autocast('cpu', dtype=torch.bfloat16)", "torch.autocast('cpu', dtype=torch.float16)")


def _tensor_of(builder: Builder, name: str | None, otherwise: str) -> str:
    """The result of a step, or one of its results."""
    result = builder.values[0].get(name or "")
    if name and isinstance(result, (list, tuple)) and result:
        picking = Form("getitem", f"${name}[{builder.rng.randrange(len(result))}]")
        return _tensor_of(builder, apply(builder, picking, builder.pick()), otherwise)
    return name if name and isinstance(result, torch.Tensor) else otherwise


def _then(builder: Builder, choices: Sequence[Form], subject: str) -> str:
    return _tensor_of(builder, apply_any(builder, choices, subject), subject)


def _alive(builder: Builder, name: str) -> str:
    """An input that no step took is forgotten at the next step."""
    return name if name in builder.values[0] else builder.pick()


def _maybe_in_a_region(builder: Builder, autocast: float) -> None:
    regions = [builder.rng.choice(_AUTOCAST)] * builder.chance(autocast)
    builder.blocks = (*regions, *["torch.no_grad()"] * (builder.manner.backward and builder.chance(0.1)))


def aliasing(builder: Builder, dealer: Dealer) -> None:
    """Writes through views, with readings before and after them."""
    base = builder.tensor(builder.grown(some_shape(builder.rng, builder.rng.choice([1, 2, 2, 2, 3]))))
    if builder.value(base).requires_grad or builder.chance(0.45):
        base = _then(builder, COPIES, base)
    for view, write in dealer.hand("views and writes", [*itertools.product(VIEWS, WRITES)], 2):
        base = _alive(builder, base)
        subject = base
        if base in builder.inputs[0] and builder.chance(0.25):
            subject = _overlapping(builder, base)
        elif builder.chance(0.5):
            apply_any(builder, [*COPIES, *COPIES, *VIEWS, *REDUCTIONS], base)
        if builder.chance(0.3):
            subject = _then(builder, VIEWS, subject)
        subject = _tensor_of(builder, apply(builder, view, _alive(builder, subject)), subject)
        _maybe_in_a_region(builder, autocast=0)
        apply(builder, write, _alive(builder, subject))
        builder.blocks = ()
        if builder.chance(0.5):
            _then(builder, [*COPIES, *REDUCTIONS], builder.pick() if builder.chance(0.5) else _alive(builder, base))
        base = base if builder.chance(0.6) else builder.pick()
    if builder.chance(0.4):
        operator = dealer.operators("in place", 1, lambda it: it.has_in_place)[0]
        call_operator(builder, operator, builder.pick(), in_place=True)


def _overlapping(builder: Builder, name: str) -> str:
    """Another argument in the same memory. The program reads the first, so both are used."""
    _then(builder, COPIES[:3], name)
    part = builder.rng.choice(_OVERLAPS if builder.value(name).ndim else _OVERLAPS[:1])
    if builder.value(name).requires_grad:
        return name
    return builder.given(lambda call: part(builder.inputs[call][name]))


def operators(builder: Builder, dealer: Dealer) -> None:
    """Operators of op_db, fed by views and arithmetic, and followed by them."""
    subject = None
    for operator in dealer.operators("all", 3):
        if builder.chance(0.4) and not operator.elementwise:
            subject = None
        elif subject is None or builder.value(subject).dtype not in operator.dtypes or builder.chance(0.3):
            subject = builder.tensor(dtype=builder.dtype(operator.dtypes))
            subject = builder.rng.choice([feed, lambda _, it: _then(builder, VIEWS, it), lambda _, it: it])(
                builder, subject
            )
        _maybe_in_a_region(builder, autocast=0.08)
        if name := call_operator(builder, operator, subject):
            subject = _tensor_of(builder, name, builder.pick())
            if builder.chance(0.5):
                subject = _then(builder, builder.rng.choice([VIEWS, WRITES, ARITHMETIC, REDUCTIONS]), subject)
        subject = subject and _alive(builder, subject)


def dtypes(builder: Builder, dealer: Dealer) -> None:
    """Arithmetic in mixed dtypes: single steps, and then a chain, which a compiler fuses into one loop."""
    subject = builder.tensor(dtype=builder.dtype(evenly=True))
    for form in dealer.hand("promotions", PROMOTIONS, 3):
        apply(builder, form, subject)
        subject = builder.tensor(builder.shapes(_alive(builder, subject)), builder.dtype(evenly=True))
    elementwise = dealer.operators("elementwise", 2, lambda it: it.elementwise)
    for form, operator in itertools.zip_longest(dealer.hand("arithmetic", ARITHMETIC, 3), elementwise):
        subject = _tensor_of(builder, apply(builder, form, _alive(builder, subject)), subject)
        if operator:
            subject = _tensor_of(builder, call_operator(builder, operator, _alive(builder, subject)), subject)
        if builder.chance(0.3):
            subject = _then(builder, builder.rng.choice([VIEWS, REDUCTIONS, COPIES]), _alive(builder, subject))
        elif builder.value(_alive(builder, subject)).dtype == torch.bool and builder.chance(0.5):
            subject = builder.tensor(dtype=builder.dtype(evenly=True))


def training(builder: Builder, dealer: Dealer) -> None:
    """A chain of the commonest operators, which is always differentiated."""
    subject = builder.tensor(dtype=builder.dtype([torch.float32, torch.float64, torch.bfloat16]), flavour="plain")
    others = dealer.hand("around the everyday", [*VIEWS, *COPIES, *REDUCTIONS, *REDUCTIONS], 2)
    chain = [*dealer.hand("everyday", EVERYDAY, 4), *others]
    for form in builder.rng.sample(chain, len(chain)):
        subject = _tensor_of(builder, apply(builder, form, _alive(builder, subject)), subject)
        if not builder.value(_alive(builder, subject)).requires_grad:
            subject = builder.tensor(dtype=torch.float32, flavour="plain")


def python(builder: Builder, dealer: Dealer) -> None:
    """A container that is changed inside Python's constructs and then read, and arithmetic on numbers."""
    subject = feed(builder, builder.tensor(dtype=builder.dtype([torch.float32, torch.int64])))
    container = dealer.hand("containers", python_forms.CONTAINERS, 1)[0]
    varies = builder.manner.other_scalars
    state = "$" + builder.given(lambda call: Recipe(container.sources[call * varies]))
    for carrier in (*dealer.hand("constructs", python_forms.CARRIERS, 2), ""):
        change = builder.rng.choice(container.changes if builder.chance(0.8) else WRITES)
        apply(builder, python_forms.carried(change, carrier) if carrier else change, _alive(builder, subject), s=state)
        if builder.chance(0.6):
            apply(builder, builder.rng.choice(container.readings), _alive(builder, subject), s=state)
    for form in dealer.hand("numbers", python_forms.NUMBERS, 2):
        size = f"${_alive(builder, subject)}.size(0)"
        numbers = [builder.scalar([*SCALARS[:-1], 7, -7, -2.5]) if builder.chance(0.75) else size for _ in range(2)]
        if number := apply(builder, form, _alive(builder, subject), a=numbers[0], b=numbers[1]):
            use = builder.rng.choice(python_forms.USES_OF_A_NUMBER)
            apply(builder, use, _alive(builder, subject), a=f"${number}")


def modules(builder: Builder, dealer: Dealer) -> None:
    """A module that is called twice, with a change to it or to its buffers between the calls."""
    layer, rng = dealer.hand("layers", module_forms.LAYERS, 1)[0], builder.rng
    channels, batches = rng.choice([2, 3, 4, 8, 17]), builder.grown((rng.choice([2, 3, 4]),))
    rest = [channels if letter == "c" else rng.choice([1, 2, 3, 5]) for letter in layer.shape[1:]]
    subject = builder.tensor([(*batch, *rest) for batch in batches], torch.float32, "plain")
    module = builder.given(lambda _: Recipe(f"torch.nn.{layer.source.format(c=channels)}.to('cpu')"))
    held = [name for name in builder.value(module).state_dict() if "." not in name] or ["bias"]
    # A change through .data goes behind autograd's back, so no gradient is promised after it.
    changes = [it for it in module_forms.CHANGES if not (builder.manner.backward and ".data" in it.code)]
    for _ in range(2):
        _maybe_in_a_region(builder, autocast=0.3)
        subject = _alive(builder, subject)
        result = _tensor_of(builder, apply(builder, module_forms.called(layer), subject, s=f"${module}"), subject)
        if builder.chance(0.5):
            result = _then(builder, rng.choice([WRITES, ARITHMETIC, VIEWS]), _alive(builder, result))
        builder.blocks, filled = (), {"s": f"${module}", "held": rng.choice(held)}
        if builder.chance(0.5):
            apply(builder, rng.choice(changes), _alive(builder, result), **filled)
        elif buffer := apply(builder, module_forms.HELD, _alive(builder, result), **filled):
            builder.blocks = ("torch.no_grad()",)
            _then(
                builder, rng.choice([WRITES, COPIES]), _then(builder, VIEWS, buffer) if builder.chance(0.4) else buffer
            )
        if builder.shapes(_alive(builder, result)) == builder.shapes(_alive(builder, subject)) and builder.chance(0.6):
            subject = result


THEMES = [aliasing, operators, python, dtypes, aliasing, operators, modules, training]
