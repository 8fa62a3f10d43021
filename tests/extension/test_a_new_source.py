"""A copy of the package gains a source. It takes a file of its own and a row in one table."""

from extending import copy_of_the_package, edit

SOURCE = """
from dataclasses import dataclass

from compile_suite.isolation.messages import request
from compile_suite.model import Origin, Policy
from compile_suite.scripts.writing import Written
from compile_suite.sources.source import Source

BODY = "driver.attempt(driver.region(lambda x: {}, {{}})((torch.ones(3),), {{}}))"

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
    def write_out(cls, origin, focus):
        focused, run = focus.through_driver(BODY.format(origin.text))
        return Written(run=run, definitions=[focused])
"""
COMMAND = """
from pathlib import Path

from compile_suite.execution.launcher import Launcher
from compile_suite.execution.workers import from_engines
from compile_suite.files.results import Results, write_results
from compile_suite.modes import parse_modes
from compile_suite.sources.formula import Formula

modes, launcher = parse_modes("aot,faulty:value"), Launcher()
launcher.prepare(("cpu", mode) for mode in modes)
program = Formula(scenario="formulas/cube", family="formulas", text="x ** 3")
cells = list(from_engines(launcher, 60, 1, modes, lambda engine, mode: [program.check(engine, mode, "cpu")]))
launcher.close()
write_results(Path("out.json"), Results(cells=cells))
"""


def test_the_source_is_run_accepted_reported_and_reproduced(project):
    package = copy_of_the_package(project)
    project.write("compile_suite/sources/formula.py", SOURCE)
    edit(package / "sources/__init__.py", "\n)\nSOURCES", "\n    Formula,\n)\nSOURCES")
    edit(package / "sources/__init__.py", "\n_TABLE:", "\nfrom compile_suite.sources.formula import Formula\n_TABLE:")
    ran = project.warm(project.write("command.py", COMMAND))
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["pass", "mismatch"], ran.output
    assert "1 file changed" in project.command("accept", "out.json").output
    assert "rerun: formula 'x ** 3'" in project.command("report", "out.json").output
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output
