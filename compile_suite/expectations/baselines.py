"""Where baselines are, and the one writer that changes them."""

from __future__ import annotations

import contextlib
import fcntl
import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from filelock import FileLock

from compile_suite.expectations.baseline_file import (
    ENVIRONMENT,
    Baseline,
    Body,
    Key,
    Records,
    body_of,
    format_baseline,
    key_of,
    read_baseline,
)
from compile_suite.expectations.ratchet import is_current
from compile_suite.files.output import FileKind, check_output, write_output
from compile_suite.files.text import safe_name
from compile_suite.model import Policy, Refusal, Result
from compile_suite.model.variation import check_variation
from compile_suite.modes import parse_mode

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has them inside the package, and a checkout beside it.
BUILT_IN = _PACKAGE / "baselines" if (_PACKAGE / "baselines").is_dir() else _PACKAGE.parent / "baselines"
GAPS = "conformance"  # the one file of the conformance tiers
RATCHETS = "replay"  # the subfolder for records that are named after a callable

_BASELINE = FileKind("a baseline", lambda path: bool(read_baseline(path)))


def accepting() -> bool:
    """expecttest itself reads EXPECTTEST_ACCEPT=0 as on."""
    return os.environ.get("EXPECTTEST_ACCEPT", "").strip().lower() not in ("", "0", "false", "no", "off")


@functools.lru_cache(maxsize=1024)
def relative_path(function: str, policy: Policy) -> Path:
    *folders, name = {Policy.RATCHET: [RATCHETS, function], Policy.GAPS: [GAPS]}.get(policy) or function.split("/")
    return Path(*map(safe_name, folders), f"{safe_name(name)}.expect")


class Baselines:
    """The user's folder, laid over the built-in one."""

    def __init__(self, folder: Path) -> None:
        try:
            os.scandir(folder).close()
        except FileNotFoundError:
            pass
        except OSError as error:
            why = "is a file" if os.path.isfile(folder) else f"cannot be used: {error.strerror}"
            raise Refusal(f"the baselines folder {folder} {why}") from None
        self.folder = folder
        self.folders = [folder] if folder.resolve() == BUILT_IN else [BUILT_IN, folder]
        self._read = functools.lru_cache(maxsize=64)(self._merged)

    def records_for(self, result: Result, policy: Policy) -> Records:
        return self._read(relative_path(result.function, policy))

    def _merged(self, relative: Path) -> Records:
        files = [folder / relative for folder in self.folders if (folder / relative).exists()]
        return Records({key: body for file in files for key, body in read_baseline(file).records.items()})

    def check_writable(self) -> None:
        if {"site-packages", "dist-packages"} & {*self.folder.resolve().parts}:
            raise Refusal(f"{self.folder} is inside an installed package; choose a baselines folder of your own")
        check_output(self.folder / "any.expect", _BASELINE)

    def accept(self, results: Iterable[Result], policy: Policy = Policy.BASELINE) -> list[Path]:
        """Record these cells, leave all others alone, and return the files that changed."""
        updates: dict[Path, dict[Key, Body]] = defaultdict(dict)
        for result in results:
            parse_mode(result.mode)
            if result.variation:
                check_variation(result.variation)
            if not ENVIRONMENT.fullmatch(result.environment):
                raise Refusal(f"{result.environment!r} is not a device and a torch release")
            key, body = key_of(result, policy), body_of(result, policy)
            if not is_current(result, self.records_for(result, policy).get(key, ()), body):
                updates[self.folder / relative_path(result.function, policy)][key] = body
        if updates:
            self.check_writable()
            with self._locked():
                for path in updates:
                    check_output(path, _BASELINE)
                for path, records in updates.items():
                    # Read again, since another run may have written.
                    baseline = read_baseline(path) if path.exists() else Baseline()
                    baseline.records.update(records)
                    write_output(path, format_baseline(baseline), _BASELINE)
            self._read.cache_clear()
        return sorted(updates)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                descriptor = os.open(self.folder, os.O_RDONLY)
                held.callback(os.close, descriptor)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX)  # on the folder, so that no lock file is left in it
                except OSError:  # NFS locks only files
                    held.enter_context(FileLock(self.folder / ".lock"))
                for leftover in self.folder.rglob(f".{'?' * 32}.partial"):  # from a writer that was killed
                    leftover.unlink()
            except OSError as error:
                raise Refusal(f"cannot write to {self.folder}: {error.strerror}") from None
            yield
