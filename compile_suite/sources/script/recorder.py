"""Keeps copies of a script's calls on disk, so that its memory does not grow with its steps."""

from __future__ import annotations

import atexit
import functools
import itertools
import os
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch

from compile_suite.files.secrets import known_secrets
from compile_suite.recording.copying import Copying, Uncopyable, current_modes, mode_slots
from compile_suite.recording.fingerprint import Fingerprint, fingerprint_of
from compile_suite.sources.script.copier import ScriptCopier, changed_variables, compiler_configs, preparations
from compile_suite.sources.script.interception import Compiled
from compile_suite.sources.script.manifest import KeptCall, Manifest, Site
from compile_suite.sources.script.phases import LATER_KEPT, Phases, Reason
from compile_suite.sources.script.stopping import stop_script
from compile_suite.sources.script.variables import Variables

_MOST_BYTES = 8 << 30  # of all copies together
_STATE_DEPTH, _STATE_ITEMS = 32, 1024
_SIMPLE = {type(None), bool, int, float, str}
_MOST_CALLABLES = 256  # whose variables are remembered


class _Depth(threading.local):
    inside = False


class Recorder:
    def __init__(self, folder: Path, most_calls: int, first_environment: dict[str, str]) -> None:
        """With ``most_calls`` at 0, the script runs to its end."""
        self._folder, self._most_calls, self._calls = folder, most_calls, 0
        self._first_environment = first_environment
        self._manifest = Manifest(modules=ScriptCopier.modules)
        self._copying = Copying("__main__".__ne__, ScriptCopier)
        self._phases: dict[str, Phases] = defaultdict(Phases)
        self._later: dict[str, list[KeptCall]] = defaultdict(list)
        self._variables: dict[int, Variables] = {}
        self._depth, self._lock, self._process = _Depth(), threading.Lock(), os.getpid()
        self._names, self._bytes = itertools.count(), 0
        atexit.register(self._save)

    def note(self, compiled: Compiled) -> None:
        if compiled.site not in self._manifest.sites:
            self._manifest.sites[compiled.site] = Site(compiled.site)

    def call(self, compiled: Compiled, called: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        site = self._manifest.sites[compiled.site]
        if self._depth.inside or os.getpid() != self._process or _is_switched_off():
            site.is_inner |= self._depth.inside
            return compiled.plain(*args, **kwargs)
        with self._lock:
            if self._calls == self._most_calls > 0:
                self._manifest.stopped = True
                self._save()
                stop_script()
            self._calls += 1
            site.seen += 1
            reason, lazy = self._reason_to_keep(site, compiled.subject, args, kwargs)
            keep = functools.partial(self._keep, site, site.seen, compiled.subject, (called, args, kwargs))
            kept = keep(reason) if reason and not lazy else None
        self._depth.inside = True
        try:
            result = compiled.plain(*args, **kwargs)
        except Exception:
            if kept:
                self._discard(site, kept)
            site.notes["not replayed: calls that raised in the script"] = None
            raise
        finally:
            self._depth.inside = False
        if reason and lazy:  # only now, since Dynamo would initialise it from other random numbers
            with self._lock:
                keep(reason)
        return result

    def _reason_to_keep(self, site: Site, subject: Any, args: Any, kwargs: Any) -> tuple[Reason | None, bool]:
        """And whether the call reaches a lazy module that has not run yet."""
        modes, phases = current_modes(), self._phases[site.name]
        identity = id(getattr(subject, "__self__", subject))
        if identity not in self._variables and len(self._variables) < _MOST_CALLABLES:
            self._variables[identity] = Variables(subject, (args, kwargs))
        variables = self._variables[identity].values() if identity in self._variables else {}
        nearby = (*variables.items(), *getattr(getattr(subject, "__self__", subject), "__dict__", {}).items())
        slots: dict[Any, Any] = {name: value for name, value in nearby if type(value) in _SIMPLE}
        slots |= {**dict(enumerate(args)), **kwargs, **mode_slots(modes)}
        if (arguments := fingerprint_of(slots, depth=2)) and arguments.traced:
            site.notes["not replayed: calls made under a tracer or torch.func"] = None
            return None, False
        arguments = arguments or Fingerprint({})

        @functools.cache
        def with_state() -> Fingerprint:
            state = {**slots, **variables, "<callable>": getattr(subject, "__self__", subject)}
            return fingerprint_of(state, _STATE_DEPTH, _STATE_ITEMS) or arguments

        if not (reason := phases.reason_to_keep(site.seen, identity, arguments, with_state)):
            for over in phases.over_budget:
                site.notes[f"not replayed: calls with {over.value[0]}, after the first {over.value[1]}"] = None
            return None, False
        if self._bytes + with_state().nbytes > _MOST_BYTES and site.calls:
            site.notes[f"not replayed: calls after the copies took {_MOST_BYTES >> 30} GiB"] = None
            return None, False
        site.device = with_state().device if site.device == "cpu" else site.device
        return reason, with_state().lazy

    def _keep(self, site: Site, number: int, subject: Any, call: tuple[Any, ...], reason: Reason) -> KeptCall:
        kept = self._copy(site, number, Variables(subject, call[1:]), (*call, current_modes()))
        site.calls.append(kept)
        if reason is Reason.LATER:
            (later := self._later[site.name]).append(kept)
            if len(later) > LATER_KEPT:
                self._discard(site, later.pop(0))
        self._save()
        return kept

    def _copy(self, site: Site, number: int, variables: Variables, call: tuple[Any, ...]) -> KeptCall:
        file, problem = self._folder / f"{next(self._names)}.pt", ""
        for plain_only in (False, True):
            ScriptCopier.notes.clear()
            try:
                with file.open("wb") as stream:
                    settings = (preparations(), compiler_configs(site.notes))
                    self._copying.save((*call, variables.of_imported_modules(plain_only), *settings), stream)
            except (Uncopyable, OSError) as error:
                problem = str(error)
                file.unlink(missing_ok=True)
            else:
                site.notes.update(ScriptCopier.notes)
                self._bytes += file.stat().st_size
                return KeptCall(number, str(file), variables=changed_variables(self._first_environment))
        return KeptCall(number, "", problem)

    def _discard(self, site: Site, call: KeptCall) -> None:
        if call in site.calls:
            site.calls.remove(call)
            if call.file:
                self._bytes -= os.path.getsize(call.file)
                os.unlink(call.file)
            self._save()

    def _save(self) -> None:
        if os.getpid() == self._process and self._folder.exists():  # it goes if the command is killed
            self._manifest.path = [os.path.abspath(entry) for entry in sys.path]
            self._manifest.secrets = known_secrets()
            self._manifest.save(self._folder)


def _is_switched_off() -> bool:
    """Then torch would not compile this call either."""
    return torch._dynamo.config.disable or torch._dynamo.eval_frame._stance.stance == "force_eager"
