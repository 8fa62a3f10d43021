"""The text of a script that shows one failure. ``repro``, ``shrink`` and ``hunt`` all write theirs here."""

from __future__ import annotations

import math
import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from compile_suite.files.generated import free_name
from compile_suite.files.sharing import shareable
from compile_suite.files.text import safe_name
from compile_suite.model import Outcome, Result
from compile_suite.model.compiler import TORCH_COMPILE, Compiler
from compile_suite.modes import mode_named
from compile_suite.reporting.text import printable
from compile_suite.scripts.carrying import carried
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.layout import indented, within

WIDTH = 116
CONFINING = "confine_script()"
# These set a script up for what the harness does by itself, and hunting/pinning.py knows how they begin.
_ALIGNING = "torch._inductor.config.fallback_random = True  # so that it draws what eager does"
_FILLING = (
    'if "fill" not in sys.argv:  # another process fills the caches first',
    '    os.environ["TORCHINDUCTOR_CACHE_DIR"] = tempfile.mkdtemp(dir=os.environ.get("TORCHINDUCTOR_CACHE_DIR"))',
    '    subprocess.run([sys.executable, sys.argv[0], "fill"])',
)
_MAIN = 'if __name__ == "__main__":'
_INSTALLED = {*sys.stdlib_module_names, "torch", "numpy"}
_UNCACHED = "torch.compiler.config.cache_key_tag = uuid.uuid4().hex  # so that no earlier graph is used"


@dataclass(frozen=True, kw_only=True)
class Written:
    """A program as the parts of a script. Ours may use any name that ``standalone`` defines."""

    run: Sequence[str]  # the body of a function that gives the focus's value
    definitions: Sequence[str] = ()
    users_code: str = ""  # it keeps a namespace of its own
    path: Sequence[str] = ()  # the folders that its imports are in
    notes: Sequence[str] = ()  # what whoever is about to share or run the script should know
    confined: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)  # that it needs, and that are too private to stand in it
    early_variables: Mapping[str, str] = field(default_factory=dict)  # that it sets before it imports torch


@dataclass(frozen=True, kw_only=True)
class WrittenListing(Written):
    """It defines ``program``, and has no state. So ``run`` is given that function, and both runs share a process."""

    imports: Iterable[str]
    settings: Sequence[str]
    keywords: Mapping[str, str]
    draws: bool


class Script(NamedTuple):
    text: str
    control: str  # the same with nothing compiled, which must pass
    comparison: str  # the statement that fails if the runs differ
    early_variables: tuple[tuple[str, str], ...] = ()
    ranks: int = 0


def script_path(result: Result, folder: Path) -> Path:
    """It gets a number if a file of that name was edited, or is not ours."""
    name = " ".join(filter(None, [result.scenario, result.sample_name]))
    return free_name(folder / f"{safe_name(f'{name} {result.environment} {result.column}/')}.py")


def script_for(result: Result, focus: Focus, written: Written) -> Script:
    compiler = mode_named(result.mode, result.backend_options).at(result.stage).compiler
    if isinstance(written, WrittenListing):
        focus = replace(focus, origin=replace(focus.origin, ranks=0))
        compiler = compiler.for_listings
        parts = _listing_parts(result, focus, written, compiler)
    else:
        parts = _program_parts(result, focus, written, compiler)
    imports, helpers = carried(
        "\n".join([*parts.setup, *parts.needing, *parts.after]), filter(None, [compiler.carried])
    )
    configs = {found[0] for line in parts.setup if (found := re.match(r"torch\.\w+\.config", line))}
    modules = {"torch", *parts.imports, *configs, *compiler.imports, *focus.origin.imports}
    users = sorted(name for name in modules if name.partition(".")[0] not in _INSTALLED)
    # The user's folders come after torch's import, since they may hold a file such as logging.py.
    finding = [f"sys.path[:0] = {[*written.path]!r}"] * bool(written.path) + ['sys.path.append(".")'] * bool(users)
    imports |= {f"import {name}" for name in modules.difference(users)} | ({"import sys"} if finding else set())
    ours = sorted(imports, key=lambda line: ("torch" in line, line.startswith("from"), line))
    theirs, code = [f"import {name}" for name in users], [*parts.before, *parts.needing, *helpers, *parts.after]
    head = _comment(result, focus, written.notes)
    if written.users_code:
        head += ["from __future__ import annotations", "", "import sys", "import torch", "", *finding]
        main = "\n\n".join(["\n".join([*ours, *theirs]), *code]).split("\n")
        code = [written.users_code, "\n".join(["def repro_main():", *indented(main)]), _MAIN + "\n    repro_main()"]
    else:
        setup = [*finding, *theirs, *parts.setup]
        early = ["import os", "", f"os.environ.update({dict(written.early_variables)!r})", ""]
        head += [*early * bool(written.early_variables), *ours, *[""] * bool(setup), *setup]
    text = "\n\n\n".join(["\n".join(head).rstrip(), *code]) + "\n"
    control = text.replace(f":= {parts.compiled})", f":= {parts.uncompiled})")
    return Script(text, control, focus.comparison, (*written.early_variables.items(),), focus.origin.ranks)


class _Parts(NamedTuple):
    """The helpers that are carried stand after what a reader wants to see, and before what uses them at once."""

    needing: list[str]
    after: list[str]
    compiled: str  # the expression that makes the compiled run
    uncompiled: str
    imports: Iterable[str] = ()
    setup: Sequence[str] = ()
    before: Sequence[str] = ()  # it needs no helper


def _listing_parts(result: Result, focus: Focus, written: WrittenListing, compiler: Compiler) -> _Parts:
    compiler = Compiler() if "backend" in written.keywords else compiler  # the program's own
    compiled = f"run({compiler.source('program', written.keywords)})"
    ending = "\n".join(_ending("run(program)", [], compiled, focus))
    run = "\n".join(["def run(function):", *indented(written.run)])
    setup = [*written.settings, *_setup(result, focus, written.draws)]
    return _Parts([], [run, ending], compiled, "run(program)", written.imports, setup, written.definitions)


def _program_parts(result: Result, focus: Focus, written: Written, compiler: Compiler) -> _Parts:
    varied = dict.fromkeys(focus.variation.keywords, True)
    keywords = "keywords" + f" | {varied}" * bool(varied)
    call, eager = compiler.source("function", {}, keywords), "run"
    if focus.origin.has_settings:
        eager = "truly_eager()(run)"
        if compiler.function == TORCH_COMPILE:
            replacing = replace(compiler, function="compile_suite.standalone.settings:compiled_in_place_of_own")
            call = replacing.source(f"function, {keywords}", {})
    setup = _setup(result, focus, draws=True) + [_UNCACHED] * (_may_use_inductor(result) and not focus.variation.warm)
    if not (focus.difference and focus.difference.path):
        setup.append("gc.disable()  # some failures come and go with the timing of a collection")
    ranks, run = focus.origin.ranks, [*written.run]
    beginning = [f"expect_ranks({ranks})"] if ranks else [CONFINING] * written.confined
    ending = beginning + _ending(f"in_another_process({eager})", setup, "run(compiler)", focus)
    if ranks:  # a confined rank could not start one that connects, so each run confines itself
        entering = 'confine_script(f"{meeting}-copies")' if written.confined else f"join_ranks({focus.device!r})"
        run[:0] = ['meet_through(meeting := os.path.join(os.environ["REPRO_MEETING"], compiler.__name__))', entering]
    declares = "dynamic_shapes" in written.users_code and not compiler.stage
    blocks = (f"as_current(torch.device({focus.device!r}))",) * (":" in focus.device)
    code = [
        "\n".join(["def run(compiler):", *indented(within([(blocks, "\n".join(run))]))]),
        f"def compiler(function, {'dynamic_shapes=None, ' * declares}**keywords):\n    return {call}",
    ]
    ending = ending if written.users_code else [_MAIN, *indented(ending)]
    return _Parts(
        code, [*written.definitions, "\n".join(ending)], "run(compiler)", f"{eager}(lambda function, **_: function)"
    )


def _ending(eager: str, setup: list[str], compiled: str, focus: Focus) -> list[str]:
    return [
        f'print("eager:   ", eager := {eager})',
        *setup,
        f'print("compiled:", compiled := {compiled})',
        focus.comparison,
    ]


def _may_use_inductor(result: Result) -> bool:
    """A run that died did not say."""
    mode = mode_named(result.mode).at(result.stage)
    return result.uses_inductor or mode.builds_kernels or not (mode.built_in or result.differences)


def _setup(result: Result, focus: Focus, draws: bool) -> list[str]:
    setup = [_ALIGNING] * (draws and _may_use_inductor(result) and focus.origin.draw_seed is None)
    setup += _FILLING * focus.variation.warm
    return setup + [f"signal.alarm({math.ceil(focus.origin.timeout)})"] * (result.outcome is Outcome.TIMEOUT)


def _comment(result: Result, focus: Focus, notes: Sequence[str]) -> list[str]:
    (shared,) = shareable([replace(result, message=str(focus.difference or result.message))])
    # A comment in the first two lines could declare an encoding, so foreign text starts on the third.
    lines = [f"# Exits 0 if {'the exported program' if result.stage else 'torch.compile'} agrees with eager.", "#"]
    lines += [f"# Run it with: torchrun --nproc-per-node={result.ranks} FILE"] * bool(focus.origin.ranks)
    lines += _wrapped(f"With torch {result.torch} on {result.device}: {shared.message}", most=2)
    return lines + [line for note in notes for line in _wrapped(f"Note: {note}.")]


def _wrapped(text: str, most: int | None = None) -> list[str]:
    return textwrap.wrap(one_line(text), WIDTH, initial_indent="# ", subsequent_indent="# ", max_lines=most)


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))
