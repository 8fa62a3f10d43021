"""The text of a standalone script for one failing cell."""

from __future__ import annotations

import ast
import math
import pprint
import re
import textwrap
from pathlib import Path
from typing import Any

from compile_suite.model import Refusal, Result
from compile_suite.reporting.extract import PACKAGE, catalog_file, extract
from compile_suite.reporting.text import printable

_BACKENDS = {"eager": "", "dynamo": "eager", "aot": "aot_eager", "inductor": "inductor"}
_RELATED = re.compile(r"(?:storage with|object as) (.+?)(?: of ((?:call|obs)[^,]*))?(?=, \S+ (?:has|shares|a|the) |$)")

_CHECK = """\
def repro_program(run):
    sys.path.insert(0, {folder!r})
    build = functools.reduce(getattr, {names!r}, {load})
    with run.device if run.device.type != "cpu" else contextlib.nullcontext():
        function, args = build()
        region = run.compile(function, **{options!r})
        for call in args if isinstance(args, list) else [args]:
            run.call_and_backpropagate(region, call, {{}}, contextlib.nullcontext())


def load_file(path):
    spec = importlib.util.spec_from_file_location("target", path)
    sys.modules["target"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["target"])
    return sys.modules["target"]"""

_REPLAY = """\
def repro_program(run):
    import base64

    sys.path[:0] = {path!r}
    torch._dynamo.config.recompile_limit = 256
    region = run.compile(HARNESS["public_callable"]({module!r}, {names!r}))
    for payload in CALLS:
        run.call_and_backpropagate(region, *HARNESS["restore_call"](base64.b64decode(payload)))


CALLS = {calls!r}"""

_START = """\
if __name__ == "__main__":
    HARNESS = repro_harness()
    sys.exit(HARNESS["main"](REPRO_CASE, repro_program))"""


def _case(result: Result) -> dict[str, Any]:
    """What the script looks at: the first difference, or for a crash or a hang, the whole program."""
    first = next((difference for difference in result.differences if difference.red), None)
    detail = first.detail if first else ""
    related = _RELATED.findall(detail)
    gap = None
    if numbers := re.search(r"eager ([-+\w.]+), \S+ ([-+\w.]+)", detail):
        try:
            gap = abs(complex(numbers[1]) - complex(numbers[2]))
        except ValueError:
            gap = 1.0 if first and "element" in detail else None  # booleans
    return {
        "backend": _BACKENDS.get(result.mode, result.mode),
        "device": result.device,
        "kind": first.kind if first else "",
        "where": first.where if first else "the end",
        "path": first.path if first else "",
        "related": [(label or first.where, path) for path, label in related] if first else [],
        "gap": gap if gap is not None and math.isfinite(gap) else None,
        "outputs": result.origin["outputs"],
        "timeout": float(result.origin["timeout"]),
    }


def _scenario(origin: dict[str, Any]) -> str:
    if unwritable := [name for name, source in origin["arguments"].items() if source is None]:
        raise Refusal(f"the value of {unwritable[0]!r} cannot be written as source")
    arguments = "".join(f", {name}={source}" for name, source in origin["arguments"].items())
    call = "().".join(origin["names"]) + f"(run=run{arguments})"
    wanted = {node.id for node in ast.walk(ast.parse(call)) if isinstance(node, ast.Name)}
    file = Path(origin["file"]) if "file" in origin else catalog_file(origin["module"])
    code = extract(file, wanted, origin["module"].rpartition(".")[0])
    path = f"sys.path[:0] = {origin['path']!r}\n\n" if origin.get("path") else ""
    return f"{path}{code}\n\n\ndef repro_program(run):\n    return {call}"


def _program(result: Result) -> str:
    origin = result.origin
    if result.source == "check":
        place = origin["place"]
        load = f"load_file({place!r})" if origin["is_file"] else f"importlib.import_module({place!r})"
        return _CHECK.format(load=load, names=origin["function"].split("."), **origin)
    return _REPLAY.format(**origin) if result.source == "replay" else _scenario(origin)


def _harness() -> str:
    """In a function of its own, so that its names and the user's cannot collide."""
    texts = [(PACKAGE / "standalone" / name).read_text("utf-8") for name in ("shared.py", "runtime.py")]
    code = "\n".join(re.sub(r'\A""".*"""\n|from compile_suite.*\n', "", text) for text in texts)
    body = textwrap.indent(re.sub(r"\n{3,}", "\n\n", code).strip(), "    ")
    return f"def repro_harness():\n{body}\n\n    return locals()"


def script_for(result: Result) -> str:
    if result.mode == "fake":
        raise Refusal("the fake mode has no standalone form; use the rerun command")
    try:
        program, case = _program(result), pprint.pformat(_case(result), width=100, sort_dicts=False)
    except (KeyError, TypeError, ValueError, AttributeError, SyntaxError):
        raise Refusal("the results file does not say where this cell came from") from None
    seen = f"{result.scenario} under {result.mode}, torch {result.torch}: {result.outcome}: {result.message}"
    # A comment in the first two lines could declare an encoding, so foreign text starts on the third.
    header = ["# Exits 0 if torch.compile agrees with eager, and otherwise shows how it does not.", "# Seen:"]
    header += textwrap.wrap(printable(" ".join(seen.split())), 110, initial_indent="#   ", subsequent_indent="#   ")
    imports = "import contextlib\nimport functools\nimport importlib.util\nimport sys\n\nimport torch"
    parts = ["\n".join([*header, "from __future__ import annotations", "", imports]), program, f"REPRO_CASE = {case}"]
    return "\n\n\n".join([*parts, _harness(), _START]) + "\n"
