"""The table of modes. A new mode is one row here and one adapter.

Only a child process calls the functions that make adapters, so a client can read the table without torch.
"""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from compile_suite.model.errors import Refusal, unknown
from compile_suite.model.mode import Mode, Setup
from compile_suite.model.options import split_list

if TYPE_CHECKING:
    from compile_suite.modes.adapter import Adapter

_BACKEND = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_REGISTERED = re.compile(r"\w[\w.-]*")


def _eager(setup: Setup) -> Adapter:
    from compile_suite.eager.adapter import Eager

    return Eager(setup.logs_operators)


def _fake(setup: Setup) -> Adapter:
    from compile_suite.eager.fake import Fake

    return Fake()


def _dynamo(setup: Setup, backend: str = "", options: tuple[str, ...] = ()) -> Adapter:
    from compile_suite.dynamo.adapter import Dynamo
    from compile_suite.dynamo.backends import load_backend

    return Dynamo(load_backend(backend, options) if backend else None, options=options)


def _aot(setup: Setup) -> Adapter:
    from compile_suite.aot.adapter import Aot

    return Aot()


def _inductor(setup: Setup, aligns_draws: bool = True) -> Adapter:
    from compile_suite.inductor.adapter import Inductor

    return Inductor(setup.cache, aligns_draws, setup.kernel_pool)


def _own(setup: Setup) -> Adapter:
    from compile_suite.inductor.adapter import AsWritten

    return AsWritten(setup.cache)


_LAZY_IN_DYNAMO = ("torch.distributed.tensor.experimental", "torch.distributed.fsdp")
_LAZY_IN_INDUCTOR = ("sympy.physics.units", "torch._inductor.compile_fx", "torch._inductor.choices")
_OWN_GENERATOR = Mode("inductor with its own generator", functools.partial(_inductor, aligns_draws=False))

_TABLE = (
    EAGER := Mode("eager", _eager, compiles=False, backend=""),
    DYNAMO := Mode("dynamo", _dynamo, backend="eager", lazy_imports=_LAZY_IN_DYNAMO),
    AOT := Mode("aot", _aot, DYNAMO, backend="aot_eager"),
    INDUCTOR := Mode(
        "inductor",
        _inductor,
        AOT,
        backend="inductor",
        builds_kernels=True,
        own_generator=_OWN_GENERATOR,
        lazy_imports=_LAZY_IN_INDUCTOR,
    ),
    Mode("fake", _fake, compiles=False, opt_in=True, metadata_only=True),
)
MODES = {mode.name: mode for mode in _TABLE}
DEFAULT_MODES = tuple(mode for mode in _TABLE if not mode.opt_in)
# It is no layer, and no matrix has it unasked: like a named backend, it is the user's own.
OWN = Mode("own", _own, DYNAMO, backend="own", built_in=False, as_written=True)
_NAMED = {**MODES, OWN.name: OWN}


def mode_named(name: str, options: tuple[str, ...] = ()) -> Mode:
    """For a name in a results file. Whatever is not in the table is somebody's backend."""
    backend = functools.partial(_dynamo, backend=name, options=options)
    return _NAMED.get(name) or Mode(name, backend, DYNAMO, backend=name, built_in=False, options=options)


@functools.cache
def parse_mode(name: str, options: tuple[str, ...] = ()) -> Mode:
    """For a name that a user typed. Only torch knows which are registered, so here a slip of ours alone is refused."""
    if not _BACKEND.fullmatch(name) and (not _REGISTERED.fullmatch(name) or any(_is_slip(name, it) for it in _NAMED)):
        raise Refusal(unknown("mode", name, [*_NAMED, "MODULE:FUNCTION"]))
    return mode_named(name, options)


def _is_slip(name: str, ours: str) -> bool:
    is_close = sorted(name.lower()) == sorted(ours) or difflib.SequenceMatcher(None, name.lower(), ours).ratio() >= 0.8
    return is_close and ours not in name


def parse_modes(text: str | None, default: Iterable[Mode] = (), options: Sequence[str] = ()) -> tuple[Mode, ...]:
    """``options`` go to each backend of the user's among them."""
    names = [mode.name for mode in default] if text is None else sorted(split_list(text, "mode"), key=mode_order)
    modes = tuple(parse_mode(name, tuple(options)) for name in names)
    for option in options:
        if not re.match(r"[\w.-]+=", option):
            raise Refusal(f"a backend's option is KEY=VALUE, not {option!r}")
    if options and not any(mode.options for mode in modes):
        raise Refusal("a backend's options need a backend of your own: give its name or MODULE:FUNCTION as the mode")
    return modes


def mode_order(name: str) -> tuple[int, str]:
    return (list(MODES).index(name) if name in MODES else len(MODES), name)
