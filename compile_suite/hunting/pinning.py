"""A script that a hunt or ``shrink`` wrote, as a scenario. No torch."""

from __future__ import annotations

import ast
import re
import sys
import textwrap
from pathlib import Path

from compile_suite.files.text import read_text
from compile_suite.model import Refusal
from compile_suite.modes import DEFAULT_MODES, mode_named
from compile_suite.scripts.carrying import bound_by
from compile_suite.shrinking.facts import Facts

_SCENARIO = """\
@scenario{options}
def agrees_with_eager(run):
    if run.device.type != {device!r}:
        pytest.skip({why!r})
{setup}    return exercise(run.compile({arguments}))
"""
# The harness does what these do for a script.
_FOR_THE_SCRIPT = ("signal.alarm(", "torch._inductor.config.fallback_random =", "if 'fill' not in sys.argv:")
_INERT = {*sys.stdlib_module_names, "torch", "numpy"}  # importing these sets nothing


def pinned_name(script: Path, chosen: str | None) -> str:
    if chosen is not None and not re.fullmatch(r"\w{1,100}", chosen, re.ASCII):
        raise Refusal(f"--name must be up to 100 letters, digits and underscores, not {chosen!r}")
    return chosen or re.sub(r"[^a-z0-9]+", "_", f"found {script.stem}".lower()).strip("_")


def modes_of_pin(facts: Facts) -> list[str]:
    """Those of a plain pytest run, so that such a run is green afterwards, and its own."""
    return [*dict.fromkeys([*(mode.name for mode in DEFAULT_MODES), facts.mode])]


def scenario_text(script: Path, facts: Facts) -> str:
    """The script's definitions as they stand, so that what the user has changed in them is kept.

    pytest imports the file among the project's other tests. So whatever sets something up goes into the scenario, which
    has a process of its own.
    """
    text = read_text(script)
    try:
        module = ast.parse(text, str(script))
    except (SyntaxError, ValueError) as error:
        raise Refusal(f"{script} is not valid Python: {error}") from None
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    compiler = mode_named(facts.mode).compiler.for_listings.name
    calls = [it for it in ast.walk(module) if isinstance(it, ast.Call) and ast.unparse(it.func) == compiler]
    if not (calls and {"program", "run"} <= {*functions}):
        raise Refusal(f"{script} must still have the functions program and run, and its call of {compiler}")
    statements = module.body[: module.body.index(functions["run"]) + 1]
    hangs = any(ast.unparse(node).startswith("signal.alarm(") for node in statements)
    statements = [node for node in statements if not ast.unparse(node).startswith(_FOR_THE_SCRIPT)]
    setup = _setup_among(statements)
    sources = {node: _source_of(node, text) for node in statements if node not in setup}
    for name in ("taken_to", "exported") if compiler == "exported" else ():  # the mode does that now
        sources.pop(functions.get(name), None)  # type: ignore[arg-type]
    sources[functions["run"]] = sources[functions["run"]].replace("def run", "def exercise", 1)
    origin, device = facts.origin, facts.device.partition(":")[0]
    options: dict[str, object] = {"rtol": origin.rtol, "atol": origin.atol, "strict": origin.strict or None}
    options["timeout"] = origin.timeout if hangs else None
    options["modes"] = repr(modes_of_pin(facts)) if mode_named(facts.mode).opt_in else None
    chosen = ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
    keywords = [ast.unparse(it) for it in calls[-1].keywords if it.arg not in ("backend", "options", "stage")]
    shared = sorted({name for node in setup for name in bound_by(node)})
    lines = [f"global {', '.join(shared)}"] * bool(shared) + [*map(ast.unparse, setup)]
    scenario = _SCENARIO.format(
        options=f"({chosen})" * bool(chosen),
        device=device,
        why=f"its tensors are on {device}",
        setup=textwrap.indent("".join(f"{line}\n" for line in lines), "    "),
        arguments=", ".join(["program", *keywords]),
    )
    imports = [it for node, it in sources.items() if isinstance(node, (ast.Import, ast.ImportFrom))]
    head = "\n".join([*imports, "", "import pytest", "from compile_suite import scenario"])
    return "\n\n\n".join([head, *(it for it in sources.values() if it not in imports), scenario])


def _setup_among(statements: list[ast.stmt]) -> list[ast.stmt]:
    """All but definitions and harmless imports; and a definition too, if it cannot be made without one of those."""
    setup: list[ast.stmt] = []
    for node in statements:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            names = [node.module or ""] if isinstance(node, ast.ImportFrom) else [it.name for it in node.names]
            stays = all(name.partition(".")[0] in _INERT for name in names) or node.names[0].name == "*"
        elif stays := isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            needed = {it.id for part in _evaluated_at_once(node) for it in ast.walk(part) if isinstance(it, ast.Name)}
            stays = not any(needed & bound_by(earlier) for earlier in setup)
        setup += [] if stays else [node]
    return setup


def _evaluated_at_once(node: ast.stmt) -> list[ast.AST]:
    if isinstance(node, ast.ClassDef):
        inner = (part for statement in node.body for part in _evaluated_at_once(statement))
        return [*node.decorator_list, *node.bases, *node.keywords, *inner]
    return [*node.decorator_list, node.args] if isinstance(node, ast.FunctionDef) else [node]


def _source_of(node: ast.stmt, text: str) -> str:
    decorators = [f"@{ast.unparse(it)}\n" for it in getattr(node, "decorator_list", ())]
    return "".join(decorators) + (ast.get_source_segment(text, node) or "")
