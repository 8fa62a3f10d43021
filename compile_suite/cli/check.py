"""``check``: models and functions, with no test file and no baseline."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from compile_suite.cli.checking import Checking, Task
from compile_suite.model import Mode, Refusal
from compile_suite.modes import AOTI, DEFAULT_MODES, EXPORT, parse_modes
from compile_suite.sources.check import CheckTarget


def check_targets(
    arguments: argparse.Namespace, checking: Checking, typed: Iterable[str], kind: type[CheckTarget] = CheckTarget
) -> list[CheckTarget]:
    keywords = tuple(name for name in ("dynamic", "fullgraph") if getattr(arguments, name))
    flags = (*(f"--{name}" for name in keywords), *checking.flags)
    if arguments.dynamic_shapes and not any(mode.exports for mode in checking.modes):
        raise Refusal("--dynamic-shapes is for the modes export and aoti, which run only if --mode names them")
    artifact = getattr(arguments, "artifact", None)
    exporting = {"dynamic_shapes": arguments.dynamic_shapes, "artifact": str(artifact.absolute()) if artifact else ""}
    return [
        kind(scenario=target, options=checking.options, keywords=keywords, flags=flags, **exporting)
        for target in dict.fromkeys(typed)
    ]


def checking_of(arguments: argparse.Namespace, default: Sequence[Mode]) -> Checking:
    if artifact := arguments.artifact:
        if arguments.dynamic:
            raise Refusal("--dynamic cannot change a file; declare the sizes that it serves with --dynamic-shapes")
        mode = _mode_of_file(artifact)
        if other := [it.name for it in parse_modes(arguments.mode) if it.exports and it is not mode]:
            raise Refusal(f"{artifact} is a file for the mode {mode.name}, and not for {other[0]}")
        arguments.mode = ",".join(filter(None, [arguments.mode, mode.name]))
    return Checking(arguments, [artifact] if artifact else [], default)


def check_command(arguments: argparse.Namespace) -> int:
    checking = checking_of(arguments, DEFAULT_MODES)
    targets = check_targets(arguments, checking, arguments.targets)
    with checking.started() as launcher:
        tasks = [Task(target, device, checking.columns) for target in targets for device in checking.devices]
        return checking.run(launcher, tasks)


def _mode_of_file(artifact: Path) -> Mode:
    try:
        with zipfile.ZipFile(artifact) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile:
        names = []
    if any("data/aotinductor/" in name for name in names):
        return AOTI
    if not any(name.endswith(("/models/model.json", "serialized_exported_program.json")) for name in names):
        raise Refusal(f"{artifact} is neither a saved exported program nor an AOTInductor package")
    return EXPORT
