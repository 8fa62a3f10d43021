"""A hunt's speed against ``check``, whether it finds five planted faults, and its memory and disk in a long run."""

from __future__ import annotations

import argparse
import json
import re
import sys
import tempfile
from pathlib import Path

from measure import measure, mib_of_children, sampled, size_of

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


def long_run(minutes: float, seed: int, out: Path, folder: Path) -> None:
    """One worker. Its findings stay, since only reading them tells a false alarm."""
    (scratch := folder / "long").mkdir()
    hunt = [*SUITE, "hunt", "-n1", f"--minutes={minutes}", f"--seed={seed}", f"--out={out}", f"--json={out}.json"]
    places = {"TMPDIR": str(scratch), "COMPILE_SUITE_CACHE_DIR": str(scratch / "cache")}
    with sampled(lambda: (mib_of_children(), size_of(scratch) / 2**20), 2) as readings:
        ran = measure(hunt, folder, False, None, **places)
    print(ran.output, f"it took {ran.seconds / 60:.0f} minutes", sep="")
    quarters = [readings[len(readings) * part // 4 : len(readings) * (part + 1) // 4] for part in range(4)]
    for column, name in enumerate(["memory", "temporary disk and caches"]):
        peaks = (max(reading[column] for reading in quarter) for quarter in quarters)
        print(f"{name}, in each quarter: at most {', '.join(f'{peak:.0f}' for peak in peaks)} MiB")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--part", choices=["speed", "planted", "long"], action="append", help="default: not long")
    parser.add_argument("--programs", type=int, default=80, help="for the speed")
    parser.add_argument("--minutes", type=float, default=60, help="for the long run")
    parser.add_argument("--out", type=Path, default=Path(".tox", "findings"), help="for the long run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "speed" in (arguments.part or ["speed"]):
            speed(arguments.programs, arguments.seed, Path(folder))
        if "planted" in (arguments.part or ["planted"]):
            planted(arguments.seed, Path(folder))
        if "long" in (arguments.part or []):
            long_run(arguments.minutes, arguments.seed, arguments.out.absolute(), Path(folder))


if __name__ == "__main__":
    main()
