"""A copy of the package gains a mode and a source. Each takes a file of its own and a row in one table."""

import shutil

import pytest
from harness import ROOT, Project

MODE = """
from compile_suite.dynamo.adapter import Dynamo
from faulty import value

def adapter(setup):
    return Dynamo(value)
"""
MODE_ROW = """
    Mode("toy", _toy, DYNAMO, backend="faulty:value", opt_in=True),
)
MODES ="""
MODE_IMPORT = """
def _toy(setup):
    from compile_suite.toy_mode import adapter

    return adapter(setup)


_TABLE = ("""
SOURCE = """
from dataclasses import dataclass

from compile_suite.isolation.messages import request
from compile_suite.model import Origin, Policy
from compile_suite.sources.source import Source, Written

BODY = "driver.call(driver.region(lambda x: {}, {{}})((torch.ones(3),), {{}}))"

@dataclass(frozen=True, kw_only=True)
class FormulaOrigin(Origin):
    text: str

@dataclass(frozen=True, kw_only=True)
class Formula(Source[FormulaOrigin]):
    name, policy, origin_type = "formula", Policy.BASELINE, FormulaOrigin
    text: str

    def loading(self):
        return request(print, end="")

    def body(self, driver):
        import torch

        exec(BODY.format(self.text), {"driver": driver, "torch": torch})

    def origin(self):
        return FormulaOrigin(text=self.text)

    def rerun(self, mode, device):
        return ["formula", self.text]

    @classmethod
    def write_out(cls, origin):
        return Written("def repro_program(driver):\\n    " + BODY.format(origin.text))
"""
FRONT_DOOR = """
from pathlib import Path

from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.files.results import Results, write_results
from compile_suite.modes import parse_modes
from compile_suite.sources.formula import Formula

modes, launcher = parse_modes("aot,toy"), Launcher()
launcher.prepare(("cpu", mode) for mode in modes)
program = Formula(scenario="formulas/cube", family="formulas", text="x ** 3")
cells = list(in_parallel(launcher, 60, 1, modes, lambda engine, mode: engine.run(program.cell(mode, "cpu"), program)))
launcher.close()
write_results(Path("out.json"), Results(cells=cells))
"""


def edit(path, *replacements):
    text = path.read_text()
    for old, new in replacements:
        assert text.count(old) == 1
        text = text.replace(old, new)
    path.write_text(text)


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("extended"))
    package = shutil.copytree(ROOT / "compile_suite", project.folder / "compile_suite")
    project.write("compile_suite/toy_mode.py", MODE)
    edit(package / "modes/__init__.py", ("\n)\nMODES =", MODE_ROW), ("\n_TABLE = (", MODE_IMPORT))
    project.write("compile_suite/sources/formula.py", SOURCE)
    edit(package / "sources/__init__.py", ("\n)\nSOURCES", "\n    Formula,\n)\nSOURCES"))
    edit(package / "sources/__init__.py", ("\n_TABLE:", "\nfrom compile_suite.sources.formula import Formula\n_TABLE:"))
    return project


def test_the_mode_runs_scenarios_and_has_a_mark_and_baselines(extended):
    extended.scenarios("""
        @pytest.mark.parametrize("value", [0.0, 1.0])
        @scenario(modes="toy")
        def fills(run, value):
            run.compile(lambda x: x * value)(torch.ones(2))
    """)
    ran = extended.pytest("test_it.py", "--strict-markers", "-m", "toy", EXPECTTEST_ACCEPT="1")
    assert sorted(ran.outcomes.values()) == [("mismatch", False), ("pass", True)]
    assert "first failing mode: toy" in ran.output
    assert "[toy] cpu@" in (extended.folder / "baselines/test_it/fills.expect").read_text()


def test_the_source_is_run_accepted_reported_and_reproduced(extended):
    ran = extended.python(extended.write("front_door.py", FRONT_DOOR))
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["pass", "mismatch"], ran.output
    assert "1 file changed" in extended.command("accept", "out.json").output
    assert "rerun: formula 'x ** 3'" in extended.command("report", "out.json").output
    assert "1 of 1 failing cell confirmed" in extended.command("repro", "out.json", "--out=repro").output
