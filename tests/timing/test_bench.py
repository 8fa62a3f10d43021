"""Verdicts and figures. The targets wait or are ten times off, so that no test hangs on this machine's speed."""

from collections import Counter

import pytest
import torch
from harness import ROOT

QUICK = "--seconds=0.3"


def bench(project, *arguments, **variables):
    return project.command("bench", *arguments, QUICK, "--json=out.json", **variables)


@pytest.fixture(scope="module")
def paced(shared_project):
    backends = ("three_times_slower", "four_times_faster", "with_scratch", "with_ballast", "wrong")
    backends += ("wrong_later", "wrong_from_its_cache", "leaks")
    return bench(shared_project, "paced:waiting", "--mode", ",".join(f"paced:{name}" for name in backends))


def test_surely_slower_is_red_and_never_breaks_even(paced):
    cell = paced.cell("waiting", "paced:three_times_slower")
    assert (paced.status, cell["outcome"], cell["ok"], cell["verdict"]) == (1, "pass", False, "slower than eager")
    assert cell["cost"]["speedup_low"] < 1 / 3 < cell["cost"]["speedup_high"] * 1.1
    assert cell["cost"]["break_even_calls"] is None
    assert cell["rerun"].startswith("compile-suite bench paced:waiting --mode=paced:three_times_slower")
    (kernel, *_) = cell["cost"]["profile"]["kernels"]
    assert kernel["name"] == "paced::wait" and kernel["share"] > 0.5


def test_faster_is_green_and_earns_its_compile_time_back(paced):
    cell = paced.cell("waiting", "paced:four_times_faster")
    cost = cell["cost"]
    assert cell["ok"] and 1 < cost["speedup_low"] < cost["speedup"] < 4.5
    assert min(cost["compile_seconds"], cost["warm_compile_seconds"]) > 1.9
    gain = cost["eager_seconds"] - cost["seconds"]
    assert cost["break_even_calls"] == pytest.approx(cost["compile_seconds"] / gain, abs=1)
    assert "pairs give a speed-up of" in paced.output


@pytest.mark.parametrize("backend", ["with_scratch", "with_ballast"])
def test_memory_counts_what_a_call_takes_and_what_is_held(paced, backend):
    cost = paced.cell("waiting", f"paced:{backend}")["cost"]
    assert cost["peak_bytes"] - cost["eager_peak_bytes"] == pytest.approx(200e6, rel=0.01)


def test_a_wrong_result_gets_no_speedup(paced):
    cell = paced.cell("waiting", "paced:wrong")
    assert (cell["outcome"], cell["ok"], cell["cost"]) == ("mismatch", False, None)
    assert "compile-suite shrink paced:waiting --mode=paced:wrong --device=cpu --out shrunk" in paced.output


@pytest.mark.parametrize(("backend", "words"), [("wrong_later", "10% off"), ("wrong_from_its_cache", "warm caches")])
def test_nor_does_one_that_goes_wrong_only_when_it_is_timed(paced, backend, words):
    cell = paced.cell("waiting", f"paced:{backend}")
    assert (cell["outcome"], cell["ok"], cell["cost"]) == ("mismatch", False, None) and words in cell["message"]


def test_a_leak_counts_as_memory(paced):
    cost = paced.cell("waiting", "paced:leaks")["cost"]
    assert cost["peak_bytes"] > 27e6 and not cost["conditions"]["grows"]  # 21 calls come before the timing


def test_the_slow_line_of_a_reported_program(project):
    file = ROOT / "tests" / "cases" / "slow" / "edge_update_copies_whole_field.py"
    ran = bench(project, f"{file}:build", "--at-least=100")
    cost = ran.cell("build", "inductor")["cost"]
    assert ran.status == 1 and "the speed-up is below 100 in inductor" in ran.output
    assert cost["compile_seconds"] > cost["warm_compile_seconds"]
    if torch.__version__.startswith("2.13."):
        assert cost["profile"]["kernels"][0]["lines"][0]["text"].startswith("field[1:3, 1:-1] +=")
        assert "edge_update_copies_whole_field.py:11: field[1:3" in ran.output
        assert cost["peak_bytes"] == pytest.approx(2 * cost["eager_peak_bytes"], rel=0.01)


TARGETS = """
import gc, os, sys
import torch

class Told(torch.nn.Linear):
    def forward(self, x):
        tell()
        return {"out": [super().forward(x)]}

@torch.compiler.assume_constant_result
def tell():
    inductor = sys.modules.get("torch._inductor.config")
    told = [os.environ.get("OMP_WAIT_POLICY"), gc.isenabled(), bool(inductor and inductor.fallback_random)]
    told += [torch.get_num_threads(), torch.is_grad_enabled(), torch.autograd.profiler._is_profiler_enabled]
    if "compile_suite.timing.stopwatch" in sys.modules:
        with open("told.txt", "a") as file:
            print(*told, file=file)

def told():
    return Told(4, 4), (torch.randn(2, 4),)

class Counts(torch.nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += 1
        return x * self.calls

def counts():
    return Counts(), (torch.randn(4),)

def fills_up():
    def write(cache, position):
        position += 1
        return cache.index_fill_(0, position, 1.0).sum()
    return write, (torch.zeros(40), torch.tensor([0]))

def appends():
    cache = [torch.ones(4)]
    def attend(x):
        cache[0] = torch.cat([cache[0], x])
        return cache[0].softmax(0)
    return attend, (torch.ones(4),)

def compiled_already():
    def backend(graph, inputs):
        import time
        return lambda *args: (time.sleep(0.02), graph.forward(*args))[1]
    inner = torch.compile(lambda x: x.sin(), backend=backend)
    return inner, (torch.randn(4),)
"""


@pytest.mark.cold
def test_it_times_a_backward_with_the_users_threads_and_no_setting_of_ours(project):
    project.write("targets.py", TARGETS)
    ran = bench(project, "targets.py:told", "--mode=aot", "--at-least=0.001", OMP_NUM_THREADS="1")
    assert ran.status == 0, ran.output  # a low bar accepts what is slower
    (usual, _), profiled = Counter((project.folder / "told.txt").read_text().splitlines()).most_common()
    assert (usual, profiled) == ("None True False 1 True False", ("None True False 1 True True", 1))  # for its memory
    assert "forward and backward, 1 thread" in ran.output


def test_export_is_timed_without_gradients(project):
    project.write("targets.py", TARGETS)
    ran = bench(project, "targets.py:told", "--mode=export")
    assert ran.cell("told", "export")["cost"]["conditions"]["backward"] is False


def test_what_shows_only_after_many_calls(project):
    project.write("targets.py", TARGETS)
    ran = bench(
        project, "targets.py:counts", "targets.py:fills_up", "targets.py:appends", "--mode=dynamo", "--at-least=50"
    )
    counts, full = ran.cell("counts", "dynamo"), ran.cell("fills_up", "dynamo")
    assert (counts["outcome"], counts["ok"], counts["recompile_limit_hit"]) == ("fallback", False, True)
    assert ran.cell("appends", "dynamo")["cost"]["conditions"]["grows"] and "a state that has grown" in ran.output
    assert "self.calls == 5" in ran.output
    assert (full["outcome"], full["ok"], full["cost"]) == ("invalid", False, None)
    assert "cannot be timed: when its calls are made over and over, eager raises IndexError" in full["message"]


def test_eager_ignores_the_programs_own_compile(project):
    project.write("targets.py", TARGETS)
    cost = bench(project, "targets.py:compiled_already", "--mode=own").cell("already", "own")["cost"]
    assert cost["eager_seconds"] < 0.01 < cost["seconds"]


@pytest.mark.parametrize(
    ("option", "why"),
    [
        ("--at-least=fast", "--at-least must be a positive number, not 'fast'"),
        ("--at-least=0", "--at-least must be a positive number"),
        ("--seconds=nan", "--seconds must be a positive number"),
        ("--mode=fake", "nothing to time"),
        ("--vary=backward", "it is for check alone"),
    ],
)
def test_a_wrong_call(project, option, why):
    ran = project.command("bench", "paced:waiting", option)
    assert ran.status == 2 and why in ran.output and "Traceback" not in ran.output


def test_a_preset_is_checked_with_its_settings(project):
    project.write(
        "preset.py",
        """
        import torch

        def wrong_if_tuned(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default if torch._inductor.config.max_autotune else node.target

        def build():
            torch._inductor.config.post_grad_custom_post_pass = wrong_if_tuned
            return lambda x: x.sin(), (torch.randn(4),)
        """,
    )
    ran = project.command("check", "preset.py:build", "--mode=reduce-overhead,max-autotune")
    assert ran.cell("build", "reduce-overhead")["ok"] and "first failing mode: max-autotune" in ran.output
    assert ran.cell("build", "max-autotune")["signature"]["kind"] == "value"
    assert project.command("repro", "out.json", "--out=repros").status == 0
