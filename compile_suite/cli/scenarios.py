"""``run``, ``list`` and ``lint``, which all go through pytest's collection."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import io
import os
import pkgutil
import sys
from dataclasses import dataclass, field
from importlib import metadata

import pytest

from compile_suite.authoring import TIERS
from compile_suite.files.places import baselines_folder
from compile_suite.model import Refusal
from compile_suite.model.samples import CONFORMANCE_TIERS
from compile_suite.modes import MODES
from compile_suite.plugin.planned import PLANNED
from compile_suite.reporting.catalog import Entry, catalog_page, catalog_text


def run_pytest(arguments: list[str], *plugins: object) -> int:
    installed = metadata.entry_points(group="pytest11", name="compile_suite")
    loaded = installed and not os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    plugin = [] if loaded else ["-p", "compile_suite.plugin"]
    # This command imports the package before pytest can mark it for assertion rewriting.
    quiet = ["-W", "ignore:Module already imported so cannot be rewritten:pytest.PytestAssertRewriteWarning"]
    return int(pytest.main([*plugin, *quiet, "--compile-only", *arguments], list(plugins)))


def run_command(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    names = ("mode", "vary", "device", "json", "timeout", "baselines", "tier", "shard", "op", "dtype")
    options = [f"--compile-{name}={given[name]}" for name in names if given[name] is not None]
    options += [f"--compile-scenario={pattern}" for pattern in arguments.scenario]
    options += [f"--compile-import={module}" for module in arguments.imports]
    options += [f"--compile-backend-option={option}" for option in arguments.backend_options]
    options += ["--compile-forward-only"] * arguments.forward_only + ["--compile-resume"] * arguments.resume
    status = run_pytest([*options, *["--compile-cold"] * arguments.cold, *arguments.rest])
    if status == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise Refusal("no scenario was selected")
    return min(status, 2)


@dataclass(eq=False)
class _Collected:
    entries: dict[str, Entry] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.paths = [] if session.config.option.pyargs else session.config.args
        for item in session.items:
            if isinstance(item, pytest.Function) and (planned := item.stash.get(PLANNED, None)):
                summary = (inspect.getdoc(item.function) or "").partition("\n")[0]
                options = planned.options
                self.entries[planned.scenario] = Entry(
                    planned.scenario, planned.family, options.tier, summary, options.links
                )


def _collect(arguments: list[str], tiers: str = ",".join(TIERS)) -> _Collected:
    collected = _Collected()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        everything = [f"--compile-tier={tiers}", f"--compile-mode={','.join(MODES)}"]
        status = run_pytest(["--collect-only", "-qq", *everything, *arguments], collected)
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise Refusal(f"the scenarios cannot be collected\n{output.getvalue()}".rstrip())
    return collected


def list_command(arguments: argparse.Namespace) -> int:
    entries = list(_collect(arguments.rest, arguments.tier or ",".join(TIERS)).entries.values())
    if not entries:
        raise Refusal("no scenario was selected")
    print(catalog_page(entries) if arguments.markdown else catalog_text(entries))
    return 0


def _is_importable(name: str) -> bool:
    with contextlib.suppress(Exception):
        pkgutil.resolve_name(name)
        return True
    return False


def lint_command(arguments: argparse.Namespace) -> int:
    from compile_suite.expectations.baselines import BUILT_IN
    from compile_suite.expectations.lint import stale_entries
    from compile_suite.plugin.subjects import subjects
    from compile_suite.reporting.text import plural, printable

    collected = _collect(arguments.rest)
    folder = baselines_folder(arguments.baselines, collected.paths)
    if arguments.baselines and not folder.is_dir():
        raise Refusal(f"there is no folder {folder}")
    folder = folder if folder.is_dir() else BUILT_IN
    # The folder may hold records of the catalog and of the project's own scenarios alike.
    if collected.paths:
        collected.entries.update(_collect([]).entries)
    elif folder.resolve() != BUILT_IN:
        collected.entries.update(_collect(["."]).entries)
    sys.path.append(os.getcwd())
    rows = [row.scenario for tier in CONFORMANCE_TIERS for row in subjects(tier, every_dtype=True)]
    stale = list(stale_entries(folder, [*collected.entries, *rows], metadata.version("torch"), _is_importable))
    print(printable("\n".join([*stale, f"{plural(len(stale), 'stale item')} in {folder}"])))
    return 1 if stale else 0
