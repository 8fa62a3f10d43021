"""What an accelerator does differently, imitated on the CPU."""

import os
import shutil
import subprocess

import pytest
import torch
from torch.utils import backend_registration

from compile_suite.devices.machine import free_memory_gib, usable_cores
from compile_suite.execution import workers

needs_toy = pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), reason="torch has no Python devices"
)

SCENARIOS = """
import busy_device

@scenario
def three_calls(run):
    product = run.compile(lambda x: torch.mm(x, x))
    for _ in range(3):
        product(torch.ones(2, 2).to("toy"))

@scenario
def on_the_current_device(run):
    assert torch.toy.current_device() == 1
    return run.compile(lambda x: x + 1)(torch.ones(2))

@scenario(requires=["bfloat16"])
def in_bfloat16(run):
    pass
"""

TF32 = """
import torch
from torch import nn

def rounded(it):
    return ((it.detach().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) if it.dtype == torch.float32 else it

library = torch.library.Library("aten", "IMPL")
library.impl(
    "convolution",
    lambda x, weight, *rest: torch.ops.aten._convolution(rounded(x), rounded(weight), *rest, False, False, True, False),
    "CPU",
)

def build():
    layers = [nn.Conv2d(3, 16, 3)]
    for _ in range(4):
        layers += [nn.GroupNorm(4, 16), nn.SiLU(), nn.Conv2d(16, 16, 3, padding=1)]
    return nn.Sequential(*layers).requires_grad_(False), (torch.randn(4, 3, 24, 24),)

def rounds_otherwise(graph, inputs):
    return lambda *inputs: graph(*(it * (1 + 2e-7) for it in inputs))

def one_percent_off(graph, inputs):
    return lambda *inputs: [out * 1.01 for out in graph(*inputs)]
"""


@needs_toy
def test_a_late_error_the_current_device_and_emulated_bfloat16(project):
    project.scenarios(SCENARIOS)
    mode = "busy_device:asserts_in_the_second_call"
    options = ["--compile-device=toy:1", "--compile-import=busy_device", f"--compile-mode={mode}"]
    ran = project.pytest(*options, EXPECTTEST_ACCEPT="1")
    late = ran.cell("three_calls", mode)
    assert (late["outcome"], late["call"]) == ("error", 2) and "device-side assert" in late["message"], ran.output
    assert ran.cell("on_the_current_device", mode)["outcome"] == "pass"
    assert "toy lacks bfloat16" in ran.cell("in_bfloat16", mode)["message"]


@needs_toy
def test_recording_keeps_the_autocast_of_any_device(project):
    code = """
    import torch, toy_device
    from compile_suite.recording.copying import current_modes
    from compile_suite.standalone.copies import in_modes

    with torch.autocast("toy", torch.bfloat16):
        modes = current_modes()
    with in_modes(*modes):
        print(torch.is_autocast_enabled("toy"), torch.get_autocast_dtype("toy"))
    """
    assert "True torch.bfloat16" in project.python(project.write("modes.py", code)).output


def test_tf32_reddens_no_correct_network_and_hides_no_large_fault(project):
    project.write("tf32.py", TF32)
    ran = project.command(
        "check", "tf32.py:build", "--mode=tf32:one_percent_off,tf32:rounds_otherwise", "--vary=inference"
    )
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["mismatch", "pass"] * 2, ran.output
    assert any("operands to TF32" in note for note in ran.results["cells"][1]["notes"])


@pytest.mark.skipif(not torch.version.cuda or torch.cuda.is_available(), reason="needs a CUDA build and no GPU")
def test_cpu_cells_work_beside_a_gpu_whose_driver_is_too_old(project):
    nvml = "int nvmlInit() { return 0; }\nint nvmlDeviceGetCount_v2(int* count) { *count = 1; return 0; }"
    stub = [shutil.which("gcc"), "-shared", "-fPIC", project.write("nvml.c", nvml), "-o", "libnvidia-ml.so.1"]
    subprocess.run(stub, cwd=project.folder, check=True)
    project.write("it.py", "import torch\ndef build(): return torch.nn.Linear(2, 2), (torch.ones(2),)")
    assert project.command("check", "it.py:build", "--mode=aot", LD_LIBRARY_PATH=str(project.folder)).status == 0
    refused = project.command("check", "it.py:build", "--device=cuda", LD_LIBRARY_PATH=str(project.folder))
    assert refused.status == 2 and "driver" in refused.output


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_container_s_quota_limits_the_cores(project, files, cores):
    for name, text in files.items():
        project.write(name, text)
    assert usable_cores(project.folder) == (cores or usable_cores(project.folder / "none"))


def test_a_container_s_limit_bounds_the_memory(project):
    project.write("memory.max", f"{2**26}\n")
    assert free_memory_gib(project.folder) == 1 / 16


@pytest.mark.parametrize(
    ("member", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2**26, "job/step/memory.max": "max", "job/memory.stat": f"anon {2**25}"}),
        (
            "4:memory:/job\n3:cpu,cpuacct:/",
            {"memory/job/memory.limit_in_bytes": 2**26, "memory/job/memory.stat": f"total_rss {2**25}\ncache 9999"},
        ),
    ],
)
def test_a_job_s_limit_counts_less_what_it_holds(project, member, files):
    for name, text in files.items():
        project.write(name, f"{text}\n")
    assert free_memory_gib(project.folder, project.write("membership", member)) == 1 / 32


def test_an_accelerator_s_libraries_count_against_the_host_s_memory(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 64)
    monkeypatch.setattr(workers, "free_memory_gib", lambda: 18)
    monkeypatch.setattr(workers, "_free_gib", lambda *_: [80])
    asked = [(["cpu"], True), (["cuda"], False), (["cuda"], True)]
    assert [workers.fitting_workers(devices, (), in_pytest) for devices, in_pytest in asked] == [12, 6, 4]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_n_auto_respects_affinity_unless_told_a_number(project):
    project.write("test_it.py", "def test_it(): pass")
    pinned = (
        "import os, psutil, pytest; psutil.cpu_count = lambda logical=True: 64; "
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); pytest.main(['-n', 'auto'])"
    )
    assert "created: 1/1 worker" in project.python("-c", pinned).output
    assert "created: 2/2 workers" in project.python("-c", pinned, PYTEST_XDIST_AUTO_NUM_WORKERS="2").output


def test_workers_fit_the_gpus_and_each_has_another_first(project):
    """A card has room for two contexts, and so for one worker with its cell."""
    project.write(
        "cards.py",
        "import torch\ntorch.cuda.device_count = lambda: 2\n"
        "torch.cuda.mem_get_info = lambda index: (5 * 2**30, 8 * 2**30)",
    )
    project.write(
        "conftest.py",
        """
    import os, pathlib

    def pytest_sessionfinish():
        pathlib.Path(os.environ.get("PYTEST_XDIST_WORKER", "main")).write_text(os.environ["CUDA_VISIBLE_DEVICES"])
    """,
    )
    many_cores = (
        "import os, psutil, pytest; psutil.cpu_count = lambda logical=True: 64; "
        "os.sched_getaffinity = lambda _: range(64); "
        "from compile_suite.devices import machine; machine.free_memory_gib = lambda: 64; "
        "pytest.main(['-n', 'auto', '--compile-device=cuda', '--compile-import=cards'])"
    )
    project.python("-c", many_cores, CUDA_VISIBLE_DEVICES="5,3")
    seen = {file.name: file.read_text() for file in project.folder.glob("gw*")}
    assert seen == {"gw0": "5,3", "gw1": "3,5"}
