"""The plugin's options."""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path

import pytest

from compile_suite.authoring import TIERS
from compile_suite.files.places import project_root
from compile_suite.model import Mode, Refusal, options
from compile_suite.model.errors import unknown
from compile_suite.model.options import parse_devices, split_list
from compile_suite.model.samples import CONFORMANCE_TIERS, OPS
from compile_suite.model.variation import VARIATIONS, Variation, parse_variations
from compile_suite.modes import MODES, SCENARIO_MODES, parse_modes

CATALOG = Path(__file__).resolve().parents[1] / "scenarios"

MARKERS = (
    "compile_cell: a cell of a compile-suite scenario",
    "compile_requires(*capabilities): capabilities that one variant of a scenario needs",
    "compile_tier(name): the tier of one variant of a scenario",
    *(f"{mode}: a compile-suite cell in the {mode} mode" for mode in MODES),
)

_VALUES = {
    "mode": (
        "MODES",
        "comma-separated: eager, dynamo, aot, inductor, fake (the default); export, aoti, own, or a backend",
    ),
    "vary": ("NAMES", f"add cells that use each program in another way: {', '.join(VARIATIONS)}"),
    "device": ("DEVICES", "comma-separated (default: cpu)"),
    "json": ("FILE", "write the results here"),
    "timeout": ("SECONDS", f"the deadline of each run of a cell (default: {options.DEFAULT_TIMEOUT:g})"),
    "baselines": ("DIR", "baselines and xfails, laid over the built-in ones (default: baselines in the project)"),
    "tier": ("TIERS", "comma-separated: default, full (with default), large, ops, ops-full, modules"),
    "op": ("PATTERNS", "comma-separated: only these operators and modules"),
    "dtype": ("DTYPES", "comma-separated: the dtypes of operators and modules"),
    "shard": ("I/N", "run the I-th of N equal parts"),
    "replay": ("PACKAGE", "record the tests' calls into this package, and replay them compiled"),
    "replay-calls": ("N", "check N calls of each callable (default: up to 1000, of at most 16 kinds)"),
    "replay-bytes": ("N", "the largest call to keep (default: 16777216)"),
}
_LISTS = {
    "scenario": ("PATTERN", "run only scenarios of this name, in any tier; * and ? are wildcards"),
    "replay-exclude": ("PATTERN", "do not replay callables, classes or modules of this name"),
    "backend-option": ("KEY=VALUE", "an option for your backend, as in torch.compile(options=...)"),
    "import": ("MODULE", "import this first, as an out-of-tree device may need"),
}
_FLAGS = {
    "forward-only": "make every call under no_grad, and no backward, in place of the usual cells",
    "resume": "keep the cells that the file of --compile-json has, and run only the others",
    "telling-first": "begin with the cells that say most about a device",
    "cold": "neither read nor write the kernel cache",
    "in-process": "run cells in the pytest process, without isolation or a deadline (--pdb implies it)",
    "only": "run scenarios and no other tests; without paths, the built-in catalog",
}


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("compile-suite")
    for name, (metavar, text) in _VALUES.items():
        group.addoption(f"--compile-{name}", metavar=metavar, help=text)
    for name, (metavar, text) in _LISTS.items():
        group.addoption(f"--compile-{name}", metavar=metavar, help=text, action="append", default=[])
    for name, text in _FLAGS.items():
        group.addoption(f"--compile-{name}", help=text, action="store_true")


@dataclass(frozen=True)
class Settings:
    modes: tuple[Mode, ...]
    modes_were_given: bool
    variations: tuple[Variation, ...]
    devices: tuple[str, ...]
    json: Path | None
    timeout: float
    root: Path
    baselines: Path
    tiers: tuple[str, ...]
    operators: tuple[str, ...]
    dtypes: tuple[str, ...]
    shard: tuple[int, int] | None
    replay: str
    replay_calls: int | None
    replay_excluded: tuple[str, ...]
    replay_bytes: int
    scenarios: tuple[str, ...]
    imports: tuple[str, ...]
    resume: bool
    telling_first: bool
    cold: bool
    in_process: bool
    only: bool
    rerun_flags: tuple[str, ...]  # the options that a rerun command must repeat, as NAME=VALUE

    @classmethod
    def of(cls, config: pytest.Config) -> Settings:
        given, directory = config.option, config.invocation_params.dir
        if given.compile_only and config.args_source is not pytest.Config.ArgsSource.ARGS:
            config.args[:] = ["compile_suite.scenarios"]
            given.pyargs, given.importmode = True, "importlib"
        root = project_root(directory, [] if given.pyargs else config.args)
        tiers = _tiers(given)
        repeated = [("baselines", given.compile_baselines), ("timeout", given.compile_timeout)]
        repeated += [("import", module) for module in given.compile_import]
        calls = given.compile_replay_calls
        repeated += [("replay-calls", calls), ("replay-bytes", given.compile_replay_bytes)]
        modes = parse_modes(given.compile_mode, SCENARIO_MODES, given.compile_backend_option)
        dtypes = () if given.compile_dtype is None else split_list(given.compile_dtype, "dtype")
        if given.compile_resume and (given.compile_replay or not given.compile_json):
            raise Refusal("resuming needs the results file of the earlier run (--json), and does not go with replay")
        return cls(
            modes=modes,
            modes_were_given=given.compile_mode is not None,
            variations=parse_variations(given.compile_vary, modes, given.compile_forward_only),
            devices=("cpu",) if given.compile_device is None else parse_devices(given.compile_device),
            json=directory / given.compile_json if given.compile_json and not hasattr(config, "workerinput") else None,
            timeout=options.parse_timeout(given.compile_timeout),
            root=root,
            baselines=directory / (given.compile_baselines or root / "baselines"),
            tiers=(*tiers, "default") if "full" in tiers else tiers,
            operators=() if given.compile_op is None else split_list(given.compile_op, "operator"),
            dtypes=tuple(name.removeprefix("torch.") for name in dtypes),
            shard=options.parse_shard(given.compile_shard) if given.compile_shard else None,
            replay=given.compile_replay or "",
            replay_calls=None if calls is None else options.parse_count(calls, "--compile-replay-calls"),
            replay_excluded=tuple(given.compile_replay_exclude),
            replay_bytes=options.parse_count(given.compile_replay_bytes or str(2**24), "--compile-replay-bytes"),
            scenarios=tuple(given.compile_scenario),
            imports=tuple(given.compile_import),
            resume=given.compile_resume,
            telling_first=given.compile_telling_first,
            cold=given.compile_cold,
            in_process=given.compile_in_process
            or config.getoption("usepdb", False)
            or config.getoption("trace", False),
            only=given.compile_only,
            rerun_flags=tuple(f"{name}={value}" for name, value in repeated if value),
        )


def _tiers(given: argparse.Namespace) -> tuple[str, ...]:
    """A conformance tier takes long, so a pattern reaches into one only if it begins with its name."""
    narrows = given.compile_op is not None or given.compile_dtype is not None
    if given.compile_tier:
        tiers = split_list(given.compile_tier, "tier")
    elif given.compile_scenario:
        tiers = (*TIERS, *({*CONFORMANCE_TIERS} & {pattern.partition("/")[0] for pattern in given.compile_scenario}))
    else:
        tiers = (OPS,) if narrows else TIERS[:1]
    for tier in tiers:
        if tier not in (*TIERS, *CONFORMANCE_TIERS):
            raise Refusal(unknown("tier", tier, (*TIERS, *CONFORMANCE_TIERS)))
    if narrows and not {*tiers} & {*CONFORMANCE_TIERS}:
        raise Refusal(f"operators and dtypes can be chosen only in the tiers {', '.join(CONFORMANCE_TIERS)}")
    return tiers
