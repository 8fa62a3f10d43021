"""Whether a hunt finds five planted faults, and its memory and disk in a long run."""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import measure, mib_of_children, sampled, size_of

SUITE = [sys.executable, "-m", "compile_suite"]
SUPPORT = Path(__file__).parents[1] / "tests" / "support"
FAULTS = {
    "a write through a view": ["--mode=subtle:loses_a_write_through_a_view"],
    "a gradient": ["--mode=subtle:loses_the_sign_of_a_gradient"],
    "a dtype promotion": ["--mode=subtle:does_not_promote"],
    "a stale value on a later call": ["--mode=subtle:keeps_its_first_sum"],
    "a dropped Python side effect": ["--mode=dynamo", "--import=forgetful"],
}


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
    parser.add_argument("--part", choices=["planted", "long"], action="append", help="default: not long")
    parser.add_argument("--minutes", type=float, default=60, help="for the long run")
    parser.add_argument("--out", type=Path, default=Path(".tox", "findings"), help="for the long run")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "planted" in (arguments.part or ["planted"]):
            planted(arguments.seed, Path(folder))
        if "long" in (arguments.part or []):
            long_run(arguments.minutes, arguments.seed, arguments.out.absolute(), Path(folder))


if __name__ == "__main__":
    main()
