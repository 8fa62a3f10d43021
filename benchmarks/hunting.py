"""The speed of a hunt against ``check`` on the same programs, and whether it finds five planted faults."""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from measure import measure

from compile_suite.caches.store import cache_dir
from compile_suite.hunting import children
from compile_suite.shrinking.listing import Listing, Sizes

SUITE = [sys.executable, "-m", "compile_suite"]
SUPPORT = Path(__file__).parents[1] / "tests" / "support"
FAULTS = {
    "a write through a view": ["--mode=subtle:loses_a_write_through_a_view"],
    "a gradient": ["--mode=subtle:loses_the_sign_of_a_gradient"],
    "a dtype promotion": ["--mode=subtle:does_not_promote"],
    "a stale value on a later call": ["--mode=subtle:keeps_its_first_sum"],
    "a dropped Python side effect": ["--mode=dynamo", "--import=forgetful"],
}

_TARGET = """
def build():
    return program, [(*map(values.load([file]).get, {inputs!r}),) for file in {files!r}]
"""


def as_target(listing: Listing, file: Path) -> str:
    imports = [f"import {module}" for module in ("torch", *listing.imports())]
    build = _TARGET.format(inputs=listing.inputs, files=[str(call.files[0]) for call in listing.calls])
    file.write_text("\n".join([*imports, "from compile_suite.shrinking import values", *listing.function(), build]))
    return f"{file.name}:build"


def speed(count: int, seed: int, folder: Path) -> None:
    """Both start with no kernel of these programs, and with all else that they cache. Neither shrinks."""
    caches = {"COMPILE_SUITE_CACHE_DIR": str(folder / "cache")}
    hunt = [*SUITE, "hunt", "--no-shrink", f"--seed={seed}"]
    measure([*hunt, f"--start={count}", "--programs=1"], folder, False, None, **caches)
    ours = measure([*hunt, f"--programs={count}", "--json=hunt.json"], folder, False, None, **caches)
    targets: dict[bool, list[str]] = {}
    for program in children.generate(seed, range(count), "cpu", cache_dir(), folder):
        target = as_target(program.listing, folder / f"program_{program.index}.py")
        targets.setdefault(program.listing.sizes is Sizes.DYNAMIC, []).append(target)
    seconds = 0.0
    for dynamic, some in targets.items():
        check = [*SUITE, "check", "--mode=inductor", f"--json=check-{dynamic}.json", *["--dynamic"] * dynamic]
        seconds += measure([*check, *some], folder, False, None, **caches).seconds
    print(f"hunt:  {ours.seconds:.0f} s, and these fail: {_failing(folder, 'hunt.json')}")
    print(f"check: {seconds:.0f} s, and these fail: {_failing(folder, 'check-*.json')}")
    print(f"on {count} programs, the hunt is {seconds / ours.seconds:.2f} times as fast")


def _failing(folder: Path, pattern: str) -> list[int]:
    cells = [cell for file in folder.glob(pattern) for cell in json.loads(file.read_text())["cells"]]
    return sorted(int(re.findall(r"\d+", cell["scenario"])[-1]) for cell in cells if cell["signature"])


def planted(seed: int, folder: Path) -> None:
    """A finding counts if the fault is needed for it: a hunt without the fault has none of that mode and title."""

    def findings(name: str, flags: list[str]) -> dict[tuple[str, str], dict]:
        hunt = [*SUITE, "hunt", "--programs=200", f"--seed={seed}", f"--out={name}", *flags]
        ran = measure([*hunt, "--json=results.json"], folder, False, None, PYTHONPATH=str(SUPPORT))
        if not json.loads((folder / "results.json").read_text())["complete"]:
            raise SystemExit(ran.output)
        facts = [json.loads(file.read_text()) for file in (folder / name).rglob("*.json")]
        return {(it["mode"], it["title"]): it for it in facts}

    torchs_own = findings("none", ["--mode=dynamo"])
    for name, flags in FAULTS.items():
        found = [it for key, it in findings(name, flags).items() if key not in torchs_own and key[0] in flags[0]]
        print(f"{name}: {sum(it['count'] for it in found)} of 200 programs, folded to {len(found)}", flush=True)
        for it in found:
            print(f"  {it['title']} ({it['count']}{', not confirmed' * (not it['confirmed'])})")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", choices=["speed", "planted"], action="append")
    parser.add_argument("--programs", type=int, default=80, help="for the speed")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in (arguments.part or ["speed"]):
            speed(arguments.programs, arguments.seed, Path(folder))
        if "planted" in (arguments.part or ["planted"]):
            planted(arguments.seed, Path(folder))


if __name__ == "__main__":
    main()
