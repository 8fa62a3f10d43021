"""The text of a standalone script for one failing cell."""

from __future__ import annotations

import ast
import pprint
import re
import textwrap
from pathlib import Path
from typing import Any

from compile_suite.files.records import read_record
from compile_suite.files.sharing import shareable
from compile_suite.model import Origin, Refusal, Result
from compile_suite.modes import mode_named
from compile_suite.reporting.text import printable
from compile_suite.sources import source_of
from compile_suite.sources.source import Written

_STANDALONE = Path(__file__).resolve().parents[1] / "standalone"
_COMMON = ("accelerators", "compiler", "reach", "backward", "run", "settings", "runtime")
_CONFINING = ("kernel", "overlay", "confinement")

_START = """\
if __name__ == "__main__":
    HARNESS = repro_harness()
    sys.exit(HARNESS["main"](REPRO_CASE, repro_program, HARNESS.get("Confinement")))"""


def origin_of(result: Result) -> Origin:
    if result.private_key and not result.origin:
        raise Refusal("it needs the file *.private that its run wrote beside the results, and that is not there now")
    try:
        return read_record(source_of(result).origin_type, result.origin)
    except ValueError:
        raise Refusal("the results file does not say where this cell came from") from None


def _case(result: Result, origin: Origin) -> dict[str, Any]:
    """What the script looks at: the first difference, or for a crash or a hang, the whole program."""
    first = result.first_difference
    return {
        "backend": mode_named(result.mode).backend,
        "options": result.backend_options,
        "imports": origin.imports,
        "device": result.device,
        "variation": result.variation,
        "kind": str(first.kind) if first else "",
        "where": first.where if first else "the end",
        "path": first.path if first else "",
        "related": [(place.where, place.path) for place in first.related] if first else [],
        "gap": first.gap if first else None,
        "outputs": origin.outputs,
        "dropped": origin.dropped,
        "draw_seed": origin.draw_seed,
        "timeout": float(origin.timeout),
    }


def _carried(module: str) -> str:
    """A module of ``standalone``, without its docstring and the imports that one namespace has no use for."""
    text = (_STANDALONE / f"{module}.py").read_text("utf-8")
    lines = text.splitlines()
    for node in reversed(ast.parse(text).body):
        ours = isinstance(node, ast.ImportFrom) and str(node.module).startswith(("compile_suite", "__future__"))
        if ours or node.lineno == 1:
            del lines[node.lineno - 1 : node.end_lineno]
    return "\n".join(lines)


def _harness(modules: tuple[str, ...]) -> str:
    """In a function of its own, so that its names and the user's cannot collide."""
    code = re.sub(r"\n{3,}", "\n\n", "\n".join(map(_carried, modules))).strip()
    return f"def repro_harness():\n{textwrap.indent(code, '    ')}\n\n    return locals()"


def written_out(result: Result, origin: Origin) -> Written:
    if mode_named(result.mode).backend is None:
        raise Refusal(f"the {result.mode} mode has no standalone form; use the rerun command")
    try:
        return source_of(result).write_out(origin)
    except SyntaxError:
        raise Refusal("the results file does not say where this cell came from") from None


def cautions(origin: Origin, program: Written) -> list[str]:
    """What whoever is about to share or run the script should know."""
    data = "it carries your program's own data: weights, batches, and any token that the calls' objects hold"
    data += "; share it only where you may share those"
    variables = f"before you run it, set these variables, which your program set: {', '.join(program.variables)}"
    return [data] * origin.private + [variables] * bool(program.variables)


def script_for(result: Result, origin: Origin, program: Written) -> str:
    case = pprint.pformat(_case(result, origin), width=100, sort_dicts=False)
    (result,) = shareable([result])
    seen = f"{result.scenario} under {result.column}, torch {result.torch}: {result.outcome}: {result.message}"
    # A comment in the first two lines could declare an encoding, so foreign text starts on the third.
    header = ["# Exits 0 if torch.compile agrees with eager, and otherwise shows how it does not.", "# Seen:"]
    for text in (seen, *(f"Note: {caution}." for caution in cautions(origin, program))):
        header += textwrap.wrap(printable(" ".join(text.split())), 110, initial_indent="#   ", subsequent_indent="#   ")
    imports = "import contextlib\nimport functools\nimport importlib.util\nimport sys\n\nimport torch"
    parts = [
        "\n".join([*header, "from __future__ import annotations", "", imports]),
        program.code,
        f"REPRO_CASE = {case}",
    ]
    carried = (*_COMMON, *program.carries, *_CONFINING * program.confined)
    return "\n\n\n".join([*parts, _harness(carried), _START]) + "\n"
