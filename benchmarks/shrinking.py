"""How often ``shrink`` finds the line and a short script for a bug in a model, beside torch's own minifier.

Each bug starts on empty caches. Every script is run again here under plain Python, which is not timed.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measure import measure

CASES = Path(__file__).parents[1] / "tests" / "cases"
MODELS = CASES / "buried.py"
EXPECTED = json.loads((CASES / "expected.json").read_text())
NAMES = [name for name in re.findall(r"^def (\w+)", MODELS.read_text(), re.MULTILINE) if name in EXPECTED]
FEW_OPERATORS, MOST_LINES = 5, 60
SUITE = [sys.executable, "-m", "compile_suite"]
PEER_SECONDS = "240"  # for each of its three steps

_PLAIN_RUN = """\
import runpy, torch
torch.manual_seed(0)
function, calls = runpy.run_path({file!r})[{name!r}]()
compiled = torch.compile(function)
for arguments in calls if isinstance(calls, list) else [calls]:
    outputs = [it for it in torch.utils._pytree.tree_leaves(compiled(*arguments)) if it.requires_grad]
    torch.autograd.backward(outputs, [torch.randn_like(it) for it in outputs])
"""


class Found(NamedTuple):
    line: bool
    operators: int  # of a script that shows the failure; zero if there is none
    cpu_seconds: float


def ours(name: str, folder: Path, caches: str) -> Found:
    flags = [flag for flag in EXPECTED[name]["flags"] if flag != "--dynamic"]  # its model makes two calls instead
    flags += ["--timeout=60"] * ("hang" in EXPECTED[name]["seen"])
    target = [f"{MODELS}:{name}", *flags, f"--mode={EXPECTED[name]['first_failing_mode']['2.13.0']}"]
    ran = measure([*SUITE, "shrink", *target, "--out=."], folder, status=1, COMPILE_SUITE_CACHE_DIR=caches)
    (folder / "shrink.log").write_text(ran.output)
    shrunk = next(it["shrunk"] for it in json.loads((folder / "results.json").read_text())["cells"] if it["shrunk"])
    marked = name in (shrunk["line"] or {}).get("text", "").partition("#")[2].split()
    is_short = shrunk["confirmed"] and len((folder / shrunk["script"]).read_text().splitlines()) <= MOST_LINES
    fails = is_short and _fails([sys.executable, shrunk["script"]], folder)
    return Found(marked, len(shrunk["operators"]) if fails else 0, ran.cpu_seconds)


def _fails(command: list[str], folder: Path) -> bool:
    return subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode != 0


def peer(name: str, folder: Path, caches: str) -> Found:
    """Its script counts if it fails. It is given the line if the script names the marked one anywhere."""
    raises = re.search("raises|error|crash|hang", EXPECTED[name]["seen"].partition(":")[0])
    settings = {"TORCHDYNAMO_REPRO_AFTER": "aot", "TORCHDYNAMO_REPRO_LEVEL": "2" if raises else "4"}
    python = ["env", f"TORCHINDUCTOR_CACHE_DIR={caches}", "timeout", PEER_SECONDS, sys.executable]
    measure([*python, "-c", _PLAIN_RUN.format(file=str(MODELS), name=name)], folder, False, None, **settings)
    seconds, script = 0.0, ""
    for launcher in [*folder.rglob("minifier_launcher.py")][:1]:
        seconds = measure([*python, str(launcher)], folder, status=None).cpu_seconds
    for repro in [*folder.glob("repro.py")]:
        script = repro.read_text() if _fails([*python, str(repro)], folder) else ""
    return Found(f"# {name}" in script, len(re.findall(r"= torch\.ops\.", script)), seconds)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--side", choices=["ours", "peer"], action="append")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="leave each side's scripts here")
    arguments = parser.parse_args()
    for side in [{"ours": ours, "peer": peer}[name] for name in arguments.side or ["ours", "peer"]]:
        found = []
        for name in arguments.names:
            with tempfile.TemporaryDirectory() as scratch:
                folder = Path(arguments.keep or scratch, side.__name__, name).absolute()
                folder.mkdir(parents=True, exist_ok=True)
                found.append(it := side(name, folder, str(Path(scratch, "caches"))))
            script = f"{it.operators} operators" if it.operators else "no script"
            print(f"{name:40} {'line' if it.line else '-':5} {script:14} {it.cpu_seconds:4.0f} CPU s", flush=True)
        lines, scripts = sum(it.line for it in found), sum(0 < it.operators <= FEW_OPERATORS for it in found)
        median = statistics.median(it.cpu_seconds for it in found)
        print(
            f"{side.__name__}: of {len(found)}, {lines} lines and {scripts} short scripts; median {median:.0f} CPU s\n"
        )


if __name__ == "__main__":
    main()
