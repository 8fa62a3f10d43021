"""xdist's workers share one start of torch, unless that would change what they test."""

import pytest

STARTS = "import os\nwith open('starts', 'a') as file: file.write(os.environ.get('SET_BY_A_FILE', 'plain') + '\\n')"
SCENARIO = """
@pytest.mark.parametrize("n", range(4))
@scenario
def adds(run, n):
    return run.compile(lambda x: x + n)(torch.ones(2))
"""


@pytest.mark.parametrize(
    ("setting", "starts"),
    [
        ("", ["plain"]),
        ("os.environ['SET_BY_A_FILE'] = 'set'", ["plain", "set", "set"]),
    ],
)
@pytest.mark.cold
def test_workers_start_their_own_only_if_a_file_sets_a_variable(project, setting, starts):
    project.write("counted.py", STARTS)
    project.scenarios(setting + SCENARIO)
    ran = project.command("run", "test_it.py", "-n2", "--mode=eager", "--import=counted", EXPECTTEST_ACCEPT="1")
    assert ran.status == 0 and "4 passed" in ran.output, ran.output
    assert sorted((project.folder / "starts").read_text().split()) == starts
