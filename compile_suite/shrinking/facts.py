"""The JSON file beside a script of ``shrink`` or ``hunt``, which tells ``pin`` how the script fails. No torch."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.files.generated import write_generated
from compile_suite.files.records import read_record
from compile_suite.files.results import read_results
from compile_suite.files.text import read_text
from compile_suite.model import Origin, Refusal, Result
from compile_suite.sources import origin_of


@dataclass(kw_only=True)
class Facts:
    title: str  # only a finding of a hunt has one
    mode: str
    device: str
    torch: str = ""
    backend_options: list[str] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    confirmed: bool | None = None
    carries_data: bool = False
    count: int = 0
    programs: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def of(failure: Result, origin: Origin) -> Facts:
        """Without what the origin's source has added, which may be private."""
        common = Origin(**{name: getattr(origin, name) for name in vars(Origin()) if name != "private"})
        place = {name: getattr(failure, name) for name in ("mode", "device", "torch", "backend_options")}
        return Facts(title="", origin=common, **place)

    def write_beside(self, script: Path) -> None:
        write_generated(script.with_suffix(".json"), json.dumps(self, default=vars, indent=2))


def read_facts(script: Path) -> Facts:
    if not (path := script.with_suffix(".json")).exists():
        return _facts_in_results(script)
    try:
        return read_record(Facts, json.loads(read_text(path)))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} does not describe a finding: {error}") from None


def _facts_in_results(script: Path) -> Facts:
    """Release 708506a stored those of ``shrink`` nowhere else."""
    results = script.with_name("results.json")
    cells = read_results(results).cells if results.exists() else []
    for cell in (part for whole in cells for part in whole.parts):
        if cell.shrunk and Path(cell.shrunk.script).name == script.name:
            return Facts.of(cell, origin_of(cell))
    raise Refusal(
        f"nothing says how {script} fails: shrink or a hunt leaves {script.stem}.json beside each script. "
        "A script from repro cannot be pinned; keep its failure as a scenario or a replay, with an xfail entry"
    )
