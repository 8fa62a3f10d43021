import pytest
import torch
from harness import ROOT, result, results_file

SCENARIO = """
@scenario
def adds(run):
    return run.compile(lambda x: x + 1)(torch.ones(2))
"""


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["--compile-device=xpu"], {}, "device xpu is not available"),
        (["--compile-device=npu", "-n2"], {}, "device npu is not available"),
        (["--compile-mode=inductor"], {"CXX": "/no/such/compiler"}, "C++ compiler"),
        (["--compile-mode=faulty:absent"], {}, "cannot load the backend faulty:absent"),
        (["--compile-mode=inducter"], {}, "did you mean 'inductor'"),
        (["--compile-shard=3/2"], {}, "I from 1 to N"),
        (["--compile-timeout=0"], {}, "positive number"),
        (["--compile-json=pytest.ini/out.json"], {}, "cannot write"),
        ([], {"TORCHDYNAMO_DISABLE": "1"}, "TORCHDYNAMO_DISABLE"),
        ([], {"TORCHDYNAMO_SUPPRESS_ERRORS": "0"}, "TORCHDYNAMO_SUPPRESS_ERRORS"),
    ],
)
def test_an_unusable_environment_exits_2_and_says_why(project, arguments, variables, cause):
    if "xpu" in cause and torch.xpu.is_available():
        pytest.skip("this machine has an XPU")
    project.scenarios(SCENARIO)
    ran = project.pytest(*arguments, **variables)
    assert ran.status == 2
    assert cause in ran.output
    assert "Traceback" not in ran.output and "skipped" not in ran.output


@pytest.mark.cold
def test_doctor(project):
    ran = project.command("doctor", "--device=cpu,npu")
    assert ran.status == 2
    assert torch.__version__ in ran.output and "npu: torch does not know it" in ran.output
    assert ["inductor", "works"] in [line.split() for line in ran.output.splitlines()]


def test_a_pytest_run_without_scenarios_does_not_import_torch(project):
    project.write("test_plain.py", "def test_it(pytestconfig): assert pytestconfig.getoption('compile_mode') is None")
    ran = project.python("-c", "import pytest, sys; assert pytest.main([]) == 0; assert 'torch' not in sys.modules")
    assert ran.status == 0, ran.output


@pytest.mark.parametrize("arguments", [["--help"], ["report", "r.json", "--html=r.html"], ["diff", "r.json", "r.json"]])
def test_reading_results_imports_neither_torch_nor_pytest(project, arguments):
    results_file(project.folder / "r.json", result())
    ran = project.python("-X", "importtime", "-m", "compile_suite", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in ran.output.splitlines()}
    assert ran.status == 0
    assert "argparse" in imported and not {"torch", "pytest"} & imported


@pytest.mark.parametrize("name", ["torch2.13-cpu", "inductor"])
def test_an_incomplete_tox_name_fails(project, name):
    ran = project.python("-m", "tox", "-c", ROOT, "--workdir", project.folder, "-e", name)
    assert ran.status != 0
    refused_by_tox = name == "torch2.13-cpu" and "environments not found" in ran.output  # newer releases do
    assert refused_by_tox or "not a whole environment name" in ran.output
