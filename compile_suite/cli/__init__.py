"""The ``compile-suite`` command. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from compile_suite import __version__
from compile_suite.model import Refusal
from compile_suite.model.variation import VARIATIONS
from compile_suite.reporting.text import printable

_PYTEST_COMMANDS = ("run", "list", "lint", "compare", "bringup")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from compile_suite.cli.versions import version_of

        print(f"compile-suite {__version__} (torch {version_of('torch')}, Python {sys.version.split()[0]})")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="compile-suite",
        description="Compatibility tests for torch.compile.",
        epilog="Exit status: 0 is green, 1 is red, 2 is a wrong call or an unusable environment.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the versions of compile-suite and torch")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, text: str, usage: str = "") -> argparse.ArgumentParser:
        usage = usage and f"compile-suite {name} {usage}"
        sub = commands.add_parser(name, help=text, description=text, usage=usage or None, allow_abbrev=False)
        sub.set_defaults(module=module)
        return sub

    def running(sub: argparse.ArgumentParser, hunts: bool = False) -> None:
        modes = "dynamo, aot, inductor (the default)" if hunts else "eager, dynamo, aot, inductor, fake, own"
        modes += ", export, aoti, reduce-overhead, max-autotune, max-autotune-no-cudagraphs"
        text = f"comma-separated: {modes}, a registered backend's name, MODULE:FUNCTION"
        sub.add_argument("--mode", default="inductor" if hunts else None, help=text)
        text = "an option for your backend, as in torch.compile(options=...)"
        sub.add_argument(
            "--backend-option", dest="backend_options", metavar="KEY=VALUE", action="append", default=[], help=text
        )
        if not hunts:
            sub.add_argument("--vary", metavar="NAMES", help=f"add cells for other uses: {', '.join(VARIATIONS)}")
        sub.add_argument("--device", help="comma-separated (default: cpu)")
        sub.add_argument("--json", metavar="FILE", help="write the results here")
        text = f"the deadline of each run of a cell (default: {120 if hunts else 300})"
        sub.add_argument("--timeout", metavar="SECONDS", help=text)
        sub.add_argument("--cold", action="store_true", help="neither read nor write the kernel cache")
        importing(sub)

    def checking(sub: argparse.ArgumentParser, hunts: bool = False) -> None:
        running(sub, hunts)
        sub.add_argument("--strict", action="store_true", help="strides, signs of zero and tiny elements must agree")
        sub.add_argument("--rtol", metavar="X", help="the relative tolerance, in place of that of each dtype")
        sub.add_argument("--atol", metavar="X", help="the absolute tolerance, likewise")
        sub.add_argument("-n", "--workers", metavar="N", help="programs to check at once (default: as many as fit)")

    def serving(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--forward-only", action="store_true", help="make every call under no_grad, and no backward")

    def importing(sub: argparse.ArgumentParser) -> None:
        text = "import this first, as an out-of-tree device may need"
        sub.add_argument("--import", dest="imports", metavar="MODULE", action="append", default=[], help=text)

    def baselines(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--baselines", metavar="DIR", help="your baselines (default: baselines in the project)")

    paths = "[PATH ...] [options] [pytest's arguments]"
    run = command("run", "scenarios", "run the built-in catalog, or the scenarios under PATH", paths)
    running(run)
    serving(run)
    baselines(run)
    run.add_argument("--tier", help="comma-separated: default, full (with default), large, ops, ops-full, modules")
    run.add_argument("--op", metavar="PATTERNS", help="comma-separated: only these operators and modules")
    run.add_argument("--dtype", metavar="DTYPES", help="comma-separated: the dtypes of operators and modules")
    run.add_argument("--shard", metavar="I/N", help="run the I-th of N equal parts")
    run.add_argument("--resume", action="store_true", help="keep the cells in the file of --json, and run the others")
    run.add_argument("--scenario", metavar="PATTERN", action="append", default=[], help="only these, in any tier")

    text = "run the catalog on a device, the most telling cells first; it can be stopped and resumed"
    bringup = command("bringup", "bringup", text, "--device DEVICE [options] [pytest's arguments]")
    bringup.add_argument("--device", required=True, help="such as cuda")
    bringup.add_argument("--minutes", metavar="M", help="stop after this time")
    bringup.add_argument("--out", metavar="DIR", type=Path, default=Path("bringup"), help="(default: bringup)")
    bringup.add_argument("--mode", help="comma-separated (default: eager, dynamo, aot, inductor, fake)")
    bringup.add_argument("--tier", help="comma-separated (default: default, full, ops, modules)")
    importing(bringup)

    check = command("check", "check", "check one model or function, with no test file")
    check.add_argument("targets", nargs="+", metavar="FILE.py:FUNCTION", help="it returns (callable, args)")
    bench = command("bench", "bench", "check one model or function, and then say whether compiling it pays")
    bench.add_argument("targets", nargs="+", metavar="FILE.py:FUNCTION", help="as for check; the mode is inductor")
    bench.add_argument("--at-least", metavar="X", help="be red unless the speed-up is surely X or more")
    bench.add_argument("--seconds", metavar="S", help="the most time to spend on timing each cell (default: 8)")
    shrink = command("shrink", "shrink", "find the line of each failure, a short script for it, and a way round it")
    shrink.add_argument("targets", nargs="+", metavar="TARGET_OR_RESULTS", help="FILE.py:FUNCTION, or a results file")
    shrink.add_argument("--out", metavar="DIR", type=Path, default=Path("shrunk"), help="(default: shrunk)")
    shrink.add_argument("--minutes", metavar="M", help="the time for all failures (default: 10 for each)")
    shrink.add_argument("--bisect", action="store_true", help="name the part of Inductor that is at fault")
    shrink.add_argument(
        "--scenario", metavar="PATTERN", action="append", default=[], help="only these of a results file"
    )
    for sub in (check, bench, shrink):
        checking(sub)
        serving(sub)
        sub.add_argument("--dynamic", action="store_true", help="compile with dynamic=True")
        sub.add_argument("--fullgraph", action="store_true", help="compile with fullgraph=True")
        text = "for export and aoti: a variable of the target's file, which goes to torch.export.export"
        sub.add_argument("--dynamic-shapes", metavar="NAME", default="", help=text)
    text = "compare this exported program or package with the target, and export nothing"
    for sub in (check, bench):
        sub.add_argument("--artifact", metavar="FILE.pt2", type=Path, help=text)

    text = "check a script that already calls torch.compile, unchanged"
    script = command("script", "script", text, "[OPTIONS] {FILE.py | -m MODULE} [ITS ARGUMENTS]")
    checking(script)
    script.add_argument("--stop-after", metavar="N", help="end the script after N calls of compiled callables")
    script.add_argument("--budget", metavar="N", help="check N calls of each callable, then a share (default: 10000)")
    script.add_argument("-m", action="store_true", help="the script is a module, as for python -m")
    script.add_argument("script", nargs=argparse.REMAINDER, help="the file or module, and the arguments for it")

    for sub in (check, shrink, script):
        sub.add_argument("--ranks", metavar="N", help="run on N ranks of this machine, as under torchrun")

    hunt = command("hunt", "hunt", "generate programs, and write one short script for each distinct failure")
    hunt.add_argument("--programs", metavar="N", help="how many to check (default: 200, or no limit with --minutes)")
    hunt.add_argument("--minutes", metavar="M", help="begin no program after this time")
    hunt.add_argument("--seed", metavar="S", default="0", help="another seed gives other programs (default: 0)")
    hunt.add_argument("--start", metavar="I", default="0", help="the index of the first program (default: 0)")
    hunt.add_argument("--shard", metavar="I/N", default="1/1", help="check the I-th of N equal parts")
    hunt.add_argument("--out", metavar="DIR", type=Path, default=Path("findings"), help="(default: findings)")
    hunt.add_argument("--show", action="store_true", help="print every program, with its outcome")
    hunt.add_argument("--no-shrink", dest="shrinks", action="store_false", help="only say which programs fail")
    checking(hunt, hunts=True)
    baselines(hunt)

    pin = command("pin", "pin", "make a script from hunt or shrink a scenario with an xfail entry")
    pin.add_argument("script", metavar="SCRIPT", type=Path, help="its .py file")
    pin.add_argument("--name", help="for the scenario's file and the xfail list (default: after the script)")
    pin.add_argument("--to", metavar="DIR", type=Path, default=Path("tests"), help="for the scenario (default: tests)")
    baselines(pin)

    report = command("report", "results", "merge results files into one matrix")
    report.add_argument("results", nargs="+", metavar="RESULTS", type=Path)
    report.add_argument("--html", metavar="FILE", type=Path, help="write a self-contained page")
    report.add_argument("--markdown", metavar="FILE", type=Path, help="write a summary for a CI job")
    report.add_argument("--csv", metavar="FILE", type=Path, help="write the support table of the operators")

    diff = command("diff", "results", "say what changed between two runs; exit 1 if anything got worse")
    diff.add_argument("old", metavar="OLD", type=Path)
    diff.add_argument("new", metavar="NEW", type=Path)

    usage = "--old TORCH --new TORCH [--with REQUIREMENT] [run | check | bench | script] [its arguments]"
    compare = command("compare", "compare", "run the same on two torch releases, and print the diff", usage)
    for side in ("--old", "--new"):
        compare.add_argument(side, required=True, metavar="TORCH", help="a release such as 2.13.0, or a Python")
    text = "also install this beside a release, such as . for your project"
    compare.add_argument("--with", dest="extras", metavar="REQUIREMENT", action="append", default=[], help=text)

    repro = command("repro", "repro", "write a standalone script and a report draft for each failing cell")
    repro.add_argument("results", metavar="RESULTS", type=Path)
    repro.add_argument("--out", required=True, metavar="DIR", type=Path)
    repro.add_argument("--bisect", action="store_true", help="name the part of Inductor that is at fault")

    accept = command("accept", "results", "write baselines from a run made elsewhere")
    accept.add_argument("results", nargs="+", metavar="RESULTS", type=Path)
    baselines(accept)

    xfail = command("xfail", "results", "list a run's failures as xfails that are not yet reviewed")
    xfail.add_argument("results", nargs="+", metavar="RESULTS", type=Path)
    xfail.add_argument("--prune", action="store_true", help="only remove the entries that no longer fail")
    baselines(xfail)

    baselines(command("lint", "scenarios", "find baselines and xfails whose scenario is gone", paths))
    listing = command("list", "scenarios", "list the catalog, or the scenarios under PATH", paths)
    listing.add_argument("--tier", help="comma-separated (default: default, full, large)")
    listing.add_argument("--markdown", action="store_true", help="print the catalog's docs page")

    doctor = command("doctor", "doctor", "show what this machine can run")
    doctor.add_argument("--device", help="comma-separated; exit 2 unless these work")
    importing(doctor)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    from compile_suite.isolation.signals import unwinding  # tox imports this package with no library installed

    parser = _parser()
    given = list(sys.argv[1:] if argv is None else argv)
    # All that follows a script's name is the script's, even an --old.
    cut = given.index("script") if given[:1] == ["compare"] and "script" in given else len(given)
    arguments, arguments_for_pytest = parser.parse_known_args(given[:cut])
    arguments_for_pytest += given[cut:]
    if arguments_for_pytest and arguments.command not in _PYTEST_COMMANDS:
        parser.error(f"unrecognized arguments: {' '.join(arguments_for_pytest)}")
    arguments.rest = arguments_for_pytest
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding():
            module = importlib.import_module(f"compile_suite.cli.{arguments.module}")
            return int(getattr(module, f"{arguments.command}_command")(arguments))
    except Refusal as refusal:
        print(printable(f"compile-suite: {refusal}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt as stop:
        print("compile-suite: interrupted", file=sys.stderr)
        return 128 + getattr(stop, "number", signal.SIGINT)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if not error.filename:
            raise
        print(printable(f"compile-suite: cannot use {error.filename}: {error.strerror}"), file=sys.stderr)
        return 2
