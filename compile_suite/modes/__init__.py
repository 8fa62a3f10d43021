"""The table of modes. A new mode is one row here and one adapter."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from compile_suite.model.compiler import Compiler, Owed
from compile_suite.model.errors import Refusal, unknown
from compile_suite.model.mode import Mode
from compile_suite.model.options import split_list

_BACKEND = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_REGISTERED = re.compile(r"\w[\w.-]*")
_INDUCTOR = "compile_suite.inductor.adapter:Inductor"
_EXPORT = "compile_suite.export.adapter:Export"
_SAVING = Compiler(
    function="compile_suite.standalone.exporting:Exported",
    brief="compile_suite.standalone.stages:exported",
    owed=Owed(gradients=False, aliasing=False, effects=False),
    stage="saving and loading",
)
_PACKAGING = replace(_SAVING, stage="packaging")

_TABLE = (
    EAGER := Mode("eager", "compile_suite.eager.adapter:Eager", compiles=False),
    DYNAMO := Mode(
        "dynamo",
        "compile_suite.dynamo.adapter:Dynamo",
        Compiler(backend="eager"),
        lazy_imports=("torch.distributed.tensor.experimental", "torch.distributed.fsdp"),
    ),
    AOT := Mode("aot", "compile_suite.aot.adapter:Aot", Compiler(backend="aot_eager"), DYNAMO),
    INDUCTOR := Mode(
        "inductor",
        _INDUCTOR,
        Compiler(),
        AOT,
        builds_kernels=True,
        own_generator=Mode("inductor with its own generator", _INDUCTOR, Compiler(), arguments=(False,)),
        lazy_imports=("sympy.physics.units", "torch._inductor.compile_fx", "torch._inductor.choices"),
    ),
    FAKE := Mode(
        "fake",
        "compile_suite.eager.fake:Fake",
        Compiler(function="", owed=Owed(values=False)),
        compiles=False,
        opt_in=True,
    ),
    EXPORT := Mode(
        "export",
        _EXPORT,
        _SAVING,
        opt_in=True,
        earlier_stages=("exporting",),
        later_stage="decomposing",
        lazy_imports=("torch.export._trace", "torch.export.pt2_archive._package", "torch.export._unlift"),
    ),
    AOTI := Mode(
        "aoti",
        _EXPORT,
        _PACKAGING,
        EXPORT,
        opt_in=True,
        builds_kernels=True,
        own_generator=Mode("aoti with its own generator", _EXPORT, _PACKAGING, arguments=(False,)),
        earlier_stages=("exporting", "decomposing"),
        toolchain=INDUCTOR,
        lazy_imports=INDUCTOR.lazy_imports,
    ),
)
_PRESETS = ("reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def _with_preset(name: str) -> Mode:
    compiler = Compiler(preset=name)
    own = Mode(f"{name} with its own generator", _INDUCTOR, compiler, arguments=(False,))
    row = replace(INDUCTOR, name=name, compiler=compiler, own_generator=own)
    return replace(row, beneath=INDUCTOR, toolchain=INDUCTOR, opt_in=True)


MODES = {mode.name: mode for mode in (*_TABLE, *map(_with_preset, _PRESETS))}
DEFAULT_MODES = tuple(mode for mode in _TABLE if not mode.opt_in)
SCENARIO_MODES = (*DEFAULT_MODES, FAKE)  # the last runs only where a scenario asks for it
# It is no layer, and no matrix has it unasked: like a named backend, it is the user's own.
OWN = Mode("own", "compile_suite.inductor.adapter:AsWritten", beneath=DYNAMO, built_in=False, as_written=True)
_NAMED = {**MODES, OWN.name: OWN}


def mode_named(name: str, options: Sequence[str] = ()) -> Mode:
    """For a name in a results file. Whatever is not in the table is somebody's backend."""
    compiler = Compiler(backend=name, options=tuple(options))
    return _NAMED.get(name) or Mode(
        name, "compile_suite.dynamo.backends:UsersBackend", compiler, DYNAMO, built_in=False
    )


@functools.cache
def parse_mode(name: str, options: tuple[str, ...] = ()) -> Mode:
    """For a name that a user typed. Only torch knows which are registered, so here a slip of ours alone is refused."""
    is_backend = _REGISTERED.fullmatch(name) and not any(_is_slip(name, it) for it in _NAMED)
    if not (name in _NAMED or is_backend or _BACKEND.fullmatch(name)):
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
    if options and not any(mode.compiler.options for mode in modes):
        raise Refusal("a backend's options need a backend of your own: give its name or MODULE:FUNCTION as the mode")
    return modes


def mode_order(name: str) -> tuple[int, str]:
    return (list(MODES).index(name) if name in MODES else len(MODES), name)
