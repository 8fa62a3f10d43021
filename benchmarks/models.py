"""What ``check`` costs on real models, against a check by hand. docs/reference/performance.md has the method."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from measure import measure, sampled, size_of

HERE = Path(__file__).parent
MODELS = ("decoder_2_calls", "decoder_20_calls", "minilm", "gpt2")


def report(name: str, scratch: Path, mode: str) -> None:
    common = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1", "TORCHINDUCTOR_CACHE_DIR": str(scratch / "cache")}
    hand = measure([sys.executable, "real_models.py", name, mode], HERE, True, 0, **common)
    check = [sys.executable, "-m", "compile_suite", "check", f"real_models.py:{name}", "--cold", f"--mode={mode}"]

    def disk() -> int:
        return sum(map(size_of, Path(tempfile.gettempdir()).glob("compile-suite-*/")))

    with sampled(disk, 0.5) as sizes:
        ours = measure(check, HERE, True, 0, **common)
    print(
        f"{name}: {ours.cpu_seconds:.0f} CPU s against {hand.cpu_seconds:.0f}, "
        f"{ours.cpu_seconds / hand.cpu_seconds:.2f} times; {ours.seconds:.0f} s by the clock; "
        f"{ours.peak_mib:.0f} MiB against {hand.peak_mib:.0f}, "
        f"{ours.peak_mib / hand.peak_mib:.2f} times; {(max(sizes) - sizes[0]) / 1e6:.0f} MB of disk",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", choices=MODELS, action="append")
    parser.add_argument("--mode", choices=("inductor", "aoti"), default="inductor")
    given = parser.parse_args()
    for name in given.model or [it for it in MODELS if (it, given.mode) != ("gpt2", "aoti")]:  # its cache is no pytree
        with tempfile.TemporaryDirectory() as scratch:
            report(name, Path(scratch), given.mode)


if __name__ == "__main__":
    main()
