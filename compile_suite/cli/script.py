"""``script``: a program that already calls ``torch.compile``, unchanged."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import signal
import sys
from pathlib import Path

from compile_suite.cli.checking import Checking, Task
from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.files.secrets import remember
from compile_suite.isolation.signals import run_in_foreground
from compile_suite.model import Refusal, options
from compile_suite.reporting.text import plural, printable
from compile_suite.sources.script.manifest import Manifest
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.standalone.kernel import guard_in_force

_ONE_RANK = "for a distributed script, use one rank: torchrun --nproc-per-node=1 --no-python compile-suite script ..."


def script_command(arguments: argparse.Namespace) -> int:
    checking = Checking(arguments, [Path(word.rpartition("=")[2]) for word in arguments.script])
    most_calls = options.parse_count(arguments.stop_after, "--stop-after") if arguments.stop_after is not None else 0
    command = ["-m"] * arguments.m + arguments.script[arguments.script[:1] == ["--"] :]
    _refuse_early(command)
    with checking.started() as launcher:
        manifest = _record(launcher.new_stem().parent, most_calls, arguments.imports, command)
        flags = (*checking.flags, *[f"--stop-after={most_calls}"] * bool(most_calls))
        tasks: list[Task] = []
        for site in manifest.sites.values():
            if not site.calls:
                continue
            if arguments.device and site.device not in [device.partition(":")[0] for device in checking.devices]:
                raise Refusal(f"{site.name} has its tensors on {site.device}, and --device cannot move them")
            program = ScriptCalls(
                scenario=site.name.replace("[", "("),  # a bracket would begin a variant
                family=os.path.basename(command[0]),
                options=checking.options,
                command=tuple(command),
                path=tuple(manifest.path),
                modules=tuple(sorted(manifest.modules - {"__main__"})),
                calls=tuple(site.calls),
                seen=site.seen,
                unchecked=tuple(site.notes),
                flags=flags,
            )
            tasks.append((program, site.device))
        _say_what_was_recorded(command[0], manifest)
        return checking.run(launcher, tasks)


def _refuse_early(command: list[str]) -> None:
    if not command:
        raise Refusal("name the script: compile-suite script [OPTIONS] FILE.py [ITS ARGUMENTS]")
    if os.path.basename(command[0]) == "torchrun" or os.environ.get("WORLD_SIZE", "1") != "1":
        raise Refusal(f"several ranks cannot be checked, since a call is replayed without its peers; {_ONE_RANK}")
    if re.fullmatch(r"-m|python[\d.]*", os.path.basename(command[0])):
        raise Refusal("name the script's file, with no python or -m before it; it runs under this command's Python")
    if not os.path.isfile(command[0]):
        raise Refusal(f"{command[0]} is a folder" if os.path.isdir(command[0]) else f"no such file: {command[0]}")
    if switch := switch_in_environment():
        raise Refusal(switch)


def _record(folder: Path, most_calls: int, imports: list[str], command: list[str]) -> Manifest:
    runner = [sys.executable, "-m", "compile_suite.sources.script", str(folder), str(most_calls), " ".join(imports)]
    ended = run_in_foreground([*runner, *command])
    manifest, status = Manifest.load(folder), ended.status
    remember(manifest.secrets)
    if {*ended.signals} == {signal.SIGINT} and any(site.calls for site in manifest.sites.values()):
        manifest.stopped = True  # Ctrl-C was meant for the script, and what it has done so far is checked
    else:
        ended.raise_if_stopped()
    if status and not manifest.stopped:
        killed = -status in set(signal.Signals)
        how = f"was killed by {signal.Signals(-status).name}" if killed else f"exited with status {status}"
        raise Refusal(f"{shlex.join(command)} fails by itself, with nothing compiled: it {how}")
    return manifest


def _say_what_was_recorded(script: str, manifest: Manifest) -> None:
    sites = manifest.sites.values()
    idle = [
        f"{site.name} " + (f"has no call to check ({'; '.join(site.notes)})" if site.notes else "was never called")
        for site in sites
        if not site.calls and not site.is_inner
    ]
    if not any(site.calls for site in sites):
        elsewhere = f"it made no call of torch.compile or Module.compile in its own process; {_ONE_RANK}"
        raise Refusal(f"{script} compiles nothing: {'; '.join(idle) or elsewhere}")
    calls, kept = sum(site.seen for site in sites), sum(len(site.calls) for site in sites)
    ended = "was stopped after" if manifest.stopped else "made"
    lines = [f"compile-suite: {script} {ended} {plural(calls, 'compiled call')}; replaying {kept}"]
    lines.append(f"the replayed calls are confined by {guard_in_force()}")
    print(printable("\n".join(["", *lines, *(f"not checked: {line}" for line in idle), ""])), flush=True)
