import pytest

from compile_suite.plugin.scanning import Scanner


@pytest.mark.parametrize(
    ("text", "defines"),
    [
        ("from compile_suite import (\n    Run,\n    scenario as s,\n)\n@s\ndef f(run): pass", True),
        ("\ufeffimport os, \\\r\n    compile_suite as cs\r\nf = cs.scenario(g)", True),
        ("try: from kit import slow\nexcept ImportError: pass\n@slow\ndef f(run): pass", True),
        ("from kit import *\n@slow\ndef f(run): pass", True),
        ("import kit.presets\n@kit.presets.slow\ndef f(run): pass", True),
        ("from ..kit import presets as p\n@p.slow\ndef f(run): pass", True),
        ("from kit import slow\ndef broken(:", True),
        ("from kit.presets import Model\nmodel = Model()", False),
        ("from compile_suite import scenario", False),
        ("import click\n@click.command()\ndef main(run): pass", False),
        ("def broken(:", False),
    ],
)
def test_only_files_that_make_scenarios_are_imported(project, text, defines):
    project.write("kit/__init__.py", "from .presets import slow")
    project.write("kit/presets.py", "import kit\nfrom compile_suite import scenario\nslow = scenario()\nModel = dict")
    assert Scanner([project.folder]).defines_scenario(project.write("cases/it.py", text)) is defines
