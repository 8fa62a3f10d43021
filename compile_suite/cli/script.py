"""``script``: a program that already calls ``torch.compile``, unchanged."""

from __future__ import annotations

import argparse
import functools
import os
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path

from compile_suite.cli.checking import Checking, Task
from compile_suite.cli.script_on_ranks import check_on_ranks
from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.expectations.verdict import with_verdict
from compile_suite.isolation.signals import run_in_foreground
from compile_suite.model import Outcome, Policy, Refusal, Result, options
from compile_suite.model.variation import PLAIN
from compile_suite.modes import EAGER, mode_named, mode_order
from compile_suite.modes.ordering import first_failing_modes
from compile_suite.reporting.text import plural, printable
from compile_suite.sources.script.budget import DEFAULT_BUDGET
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.ending import Rerun
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.script.starting import own_arguments
from compile_suite.sources.script.watching import Watch
from compile_suite.standalone.kernel import guard_in_force

_RANKS = "for a distributed script, leave out the launcher: compile-suite script --ranks N FILE.py"
_NOT_CALLED = "was not called in the script's process, or in a worker of multiprocessing"


def script_command(arguments: argparse.Namespace) -> int:
    checking = Checking(arguments, [Path(word.rpartition("=")[2]) for word in arguments.script])
    counts = {
        name: options.parse_count(text, f"--{name}")
        for name in ("stop-after", "budget")
        if (text := getattr(arguments, name.replace("-", "_"))) is not None
    }
    command = ["-m"] * arguments.m + arguments.script[arguments.script[:1] == ["--"] :]
    _refuse_early(command)
    if checking.options.ranks:
        keep_red = functools.partial(_keep_red, checking)
        return check_on_ranks(arguments, checking, command, counts.get("stop-after", 0), keep_red)
    name, asked = own_arguments(command)[0], checking.modes if arguments.mode else ()
    script = ScriptCalls(
        scenario="",
        family=os.path.basename(name),
        options=checking.options,
        command=tuple(command),
        flags=(*checking.flags, *(f"--{option}={count}" for option, count in counts.items())),
    ).at(os.path.basename(name))
    with checking.started() as launcher:
        if asked or arguments.device:  # so that what cannot work is refused before the script has done anything
            launcher.prepare((device, mode) for device in checking.devices for mode in (*asked, EAGER))
        checkers = Checkers(launcher, checking.timeout, functools.partial(_keep_red, checking), checking.progress)
        watch = Watch(script, asked, counts.get("budget", DEFAULT_BUDGET), checkers)
        with watch.meanwhile():
            status = _run(watch, counts.get("stop-after", 0), arguments, command)
        for site in watch.sites.values():
            if arguments.device and site.device not in [device.partition(":")[0] for device in checking.devices]:
                raise Refusal(
                    f"{site.program.scenario} has its tensors on {site.device}, and --device cannot move them"
                )
        blame = _blame(watch, checking, status)
        tasks = _tasks(watch, checking, bool(asked)) + ([_task_of(watch, blame)] if isinstance(blame, Result) else [])
        failure = f"{name} {_how_it_ended(status)}" + f"; {blame}" * (isinstance(blame, str) and bool(blame))
        _say_what_was_seen(name, watch, tasks, status, failure)
        checking.results.cells.clear()
        verdict = checking.run(launcher, tasks)
        if status and not verdict:
            checking.results.complete = False
            raise Refusal(f"the calls agree with eager, but {failure}")
        return verdict


def _refuse_early(command: list[str]) -> None:
    if command in ([], ["-m"]):
        raise Refusal("name the script: compile-suite script [OPTIONS] {FILE.py | -m MODULE} [ITS ARGUMENTS]")
    name = own_arguments(command)[0]
    if re.fullmatch(r"(.*/)?torchrun|torch\.distributed\.\w+", name) or os.environ.get("WORLD_SIZE", "1") != "1":
        raise Refusal(f"compile-suite starts the ranks itself; {_RANKS}")
    if command[0] != "-m" and re.fullmatch(r"python[\d.]*", os.path.basename(name)):
        raise Refusal("name the script with no python before it; it runs under this command's Python")
    if command[0] != "-m" and not os.path.isfile(name):
        raise Refusal(f"{name} is a folder" if os.path.isdir(name) else f"no such file: {name}")
    if switch := switch_in_environment():
        raise Refusal(switch)


def _run(watch: Watch, most_calls: int, arguments: argparse.Namespace, command: list[str]) -> int:
    """Its exit status, or 0 if it was stopped on purpose."""
    spool, limit = watch.spool, watch.checkers.timeout
    runner = ["-m", "compile_suite.sources.script", str(spool.folder), str(most_calls), " ".join(arguments.imports)]
    hangs = (lambda: spool.longest_call() > limit) if arguments.timeout else bool  # a real compile may take an hour
    ended = run_in_foreground([sys.executable, *runner, *command], must_stop=hangs)
    if {*ended.signals} == {signal.SIGINT} and spool.calls():
        spool.say("stopped")  # Ctrl-C was meant for the script, and what it has done so far is checked
    else:
        ended.raise_if_stopped()
    return 0 if spool.events("stopped") else ended.status


def _keep_red(checking: Checking, result: Result) -> None:
    """At once, since the job may go on for hours, and be killed."""
    if result.mode != EAGER.name:
        layer = next(iter(first_failing_modes([result]).values()), "")
        checking.progress.say(
            f"{result.scenario}, {result.mode}: {result.outcome}" + f", first in {layer}" * bool(layer)
        )
        checking.results.cells.append(with_verdict(result, Policy.MUST_PASS))
        checking.save()


def _blame(watch: Watch, checking: Checking, status: int) -> Result | str:
    """Of a script that failed: a further red cell, or what to say of it. Nothing, where a call's cell explains it."""
    with checking.progress.following(watch.script.scenario):
        for record in () if watch.spool.events("stopped") else watch.unfinished:
            watch.sites[record.site].check_unfinished(record)
        if not (status and watch.sites) or any(
            site.own.red and site.own.red.outcome.fails for site in watch.sites.values()
        ):
            return ""
        checking.progress.say(f"the script {_how_it_ended(status)}; running it again, confined, to see if eager does")
        site = max(watch.sites.values(), key=lambda site: site.own.mode.as_written)
        rerun = Rerun(watch.checkers, watch.script, watch.spool.calls())
        return rerun.blame(site.own.mode, site.device, status, "".join(*watch.spool.events("error") or [()]))


def _tasks(watch: Watch, checking: Checking, modes_were_given: bool) -> list[Task]:
    tasks = []
    for (name,) in watch.spool.events("site"):
        notes, seen = [note for site, note in watch.spool.events("note") if site == name], watch.spool.seen(name)
        if (site := watch.sites.get(name)) and (results := site.results(seen, notes)):
            modes = sorted({site.own.mode, *checking.modes * modes_were_given}, key=lambda it: mode_order(it.name))
            columns = [(PLAIN, mode) for mode in modes] + [it for it in checking.columns if it[0]]
            program = replace(site.program.of(site.budget.kept()), results=results, seen=seen)
            tasks.append(Task(program, site.device, columns))
        elif notes:
            cell = watch.script.at(name).cell(watch.own_mode(False), checking.devices[0])
            tasks.append(_task_of(watch, watch.checkers.engine.unrun(cell, Outcome.INVALID, "; ".join(notes))))
    return tasks


def _task_of(watch: Watch, result: Result) -> Task:
    program = replace(watch.script.at(result.scenario), results={result.mode: result})
    return Task(program, result.device, [(PLAIN, mode_named(result.mode))])


def _how_it_ended(status: int) -> str:
    is_signal = -status in set(signal.Signals)
    return f"was killed by {signal.Signals(-status).name}" if is_signal else f"exited with status {status}"


def _say_what_was_seen(script: str, watch: Watch, tasks: list[Task], status: int, failure: str) -> None:
    spool, checked = watch.spool, {task.source.scenario for task in tasks}
    if lost := spool.events("lost"):
        raise Refusal(f"{lost[0][0]}: {lost[0][1]}; set TMPDIR to a place with room")
    idle = [
        f"{name} {'has no call that returned' if spool.seen(name) else _NOT_CALLED}"
        for (name,) in spool.events("site")
        if watch.script.at(name).scenario not in checked and (spool.seen(name) or (name,) not in spool.events("inner"))
    ]
    if status and not tasks:
        raise Refusal(f"{failure}, and no compiled call of it could be checked")
    if not tasks:
        elsewhere = f"it made no call of torch.compile or Module.compile; {_RANKS}"
        raise Refusal(f"{script} compiles nothing: {'; '.join(idle) or elsewhere}")
    ended = "was stopped after" if spool.events("stopped") else "made"
    lines = [f"compile-suite: {script} {ended} {plural(spool.calls(), 'compiled call')}", *[failure] * bool(status)]
    lines.append(f"their copies ran confined by {guard_in_force()}")
    print(printable("\n".join(["", *lines, *(f"not checked: {line}" for line in idle), ""])), flush=True)
