"""A script that a hunt or ``shrink`` wrote, as a scenario. No torch."""

from __future__ import annotations

import ast
import json
import re
from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.files.records import read_record
from compile_suite.files.results import read_results
from compile_suite.files.text import read_text
from compile_suite.model import Origin, Refusal
from compile_suite.repro.script import origin_of

_SCENARIO = """\
@scenario{options}
def agrees_with_eager(run):
    if run.device.type != {device!r}:
        pytest.skip({why!r})
    return exercise(run.compile({arguments}))
"""


@dataclass(kw_only=True)
class Facts:
    """What stands in the JSON file beside a finding's script."""

    title: str
    mode: str
    device: str
    torch: str = ""
    backend_options: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    confirmed: bool | None = None
    count: int = 0
    programs: dict[str, str] = field(default_factory=dict)


def read_facts(script: Path) -> Facts:
    if not (path := script.with_suffix(".json")).exists():
        return _facts_from_shrinking(script)
    try:
        return read_record(Facts, json.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} does not describe a finding: {error}") from None


def _facts_from_shrinking(script: Path) -> Facts:
    """It has no title, since no hunt needs to know it."""
    results = script.with_name("results.json")
    cells = read_results(results).cells if results.exists() else []
    for cell in (part for whole in cells for part in whole.parts):
        if cell.shrunk and Path(cell.shrunk.script).name == script.name:
            origin = origin_of(cell)
            return Facts(
                title="", mode=cell.mode, device=cell.device, backend_options=cell.backend_options, origin=origin
            )
    raise Refusal(
        f"nothing says how {script} fails: a hunt leaves {script.stem}.json beside each script, "
        "and shrink a results.json that names it"
    )


def pinned_name(script: Path, chosen: str | None) -> str:
    if chosen is not None and not re.fullmatch(r"\w{1,100}", chosen, re.ASCII):
        raise Refusal(f"--name must be up to 100 letters, digits and underscores, not {chosen!r}")
    return chosen or re.sub(r"[^a-z0-9]+", "_", f"found {script.stem}".lower()).strip("_")


def scenario_text(script: Path, facts: Facts) -> str:
    """The script's imports and functions as they stand, so that what the user has changed in them is kept."""
    text = read_text(script).replace("\r\n", "\n")
    try:
        module = ast.parse(text, str(script))
    except (SyntaxError, ValueError) as error:
        raise Refusal(f"{script} is not valid Python: {error}") from None
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    calls = [it for it in ast.walk(module) if isinstance(it, ast.Call) and ast.unparse(it.func) == "torch.compile"]
    if not (calls and {"program", "run"} <= {*functions}):
        raise Refusal(f"{script} must still have the functions program and run, and its call of torch.compile")
    kept = module.body[: module.body.index(functions["run"]) + 1]
    sources = {node: ast.get_source_segment(text, node) or "" for node in kept}
    head = [it for node, it in sources.items() if not isinstance(node, ast.FunctionDef) and "signal" not in it]
    sources[functions["run"]] = sources[functions["run"]].replace("run", "exercise", 1)
    origin, device = facts.origin, facts.device.partition(":")[0]
    hangs = any(it.startswith("signal.alarm") for it in sources.values())
    options = {"rtol": origin.rtol, "atol": origin.atol, "strict": origin.strict or None}
    options["timeout"] = origin.timeout if hangs else None
    chosen = ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
    keywords = [ast.unparse(it) for it in calls[-1].keywords if it.arg not in ("backend", "options")]
    scenario = _SCENARIO.format(
        options=f"({chosen})" * bool(chosen),
        device=device,
        why=f"its tensors are on {device}",
        arguments=", ".join(["program", *keywords]),
    )
    imports = "\n".join([*head, "", "import pytest", "from compile_suite import scenario"])
    definitions = [it for node, it in sources.items() if isinstance(node, ast.FunctionDef)]
    return "\n\n\n".join([imports, *definitions, scenario])
