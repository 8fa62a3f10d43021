"""Faults that hide outside a region's plain results, and correct programs that look like faults."""

import functools
import itertools

import faulty
import pytest
import torch
from local import LocalRunner
from torch import nn
from torch.overrides import TorchFunctionMode

from compile_suite.comparison.poison import POISON
from compile_suite.comparison.widening import Shadows
from compile_suite.model import Kind, Outcome


@pytest.fixture
def cell(tmp_path, monkeypatch):
    runner = LocalRunner(tmp_path)

    def cell(body, fault=lambda out, _: out, **options):
        """The body under a backend that passes its first output through ``fault``."""
        monkeypatch.setattr(faulty, "planted", faulty.on_first_output(fault), raising=False)
        return runner.cell(body, "faulty:planted", **options)

    return cell


def calling(function, *args):
    def body(run):
        run.compile(function)(*(make() for make in args))

    return body


def found(result):
    assert result.outcome is Outcome.MISMATCH, result
    return result.signature.kind, result.signature.path


class Scaled(torch.Tensor):
    @staticmethod
    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=torch.float32)

    def __init__(self, codes, scale):
        self.codes, self.step = codes, scale

    def __tensor_flatten__(self):
        return ["codes"], self.step

    @staticmethod
    def __tensor_unflatten__(inner, scale, *_):
        return Scaled(inner["codes"], scale)

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        return Scaled(func(args[0].codes), args[0].step)


def test_a_subclasss_context(cell):
    body = calling(torch.neg, lambda: Scaled(torch.arange(4, dtype=torch.int8), 0.5))
    assert cell(body).outcome is Outcome.PASS
    assert found(cell(body, lambda out, _: Scaled(out.codes, 50.0)))[0] is Kind.VALUE


@pytest.mark.parametrize(
    "path",
    ["optimizer.average", "optimizer.state['total']", "layer.weight.main_grad", "layer.bias._total", "bound.func.bias"],
)
def test_state_in_attributes_and_partials(cell, path):
    names = {}

    def body(run):
        layer = nn.Linear(2, 2)
        optimizer = torch.optim.SGD([torch.ones(2)])
        optimizer.average, optimizer.state["total"], layer.weight.main_grad = (torch.zeros(2) for _ in range(3))
        layer.bias._total = torch.zeros(2)
        names.update(layer=layer, optimizer=optimizer, bound=functools.partial(nn.Linear(2, 2)))
        run.compile(torch.sin)(torch.ones(2))
        run.observe(**names)

    assert cell(body).outcome is Outcome.PASS
    assert found(cell(body, lambda out, _: (eval(path, {}, names).data.add_(1), out)[1])) == (Kind.VALUE, path)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu])
def test_float8_may_differ_only_at_an_edge(cell, dtype):
    body = calling(lambda x: (x * 1.1).to(dtype), lambda: torch.rand(256) * 8 + 1)
    assert found(cell(body, lambda out, _: (out.float() * 0.6).to(dtype))) == (Kind.VALUE, "out")
    middle = (torch.ones(1).to(dtype).view(torch.uint8) + 1).view(dtype).float() / 2 + 0.5
    body = calling(lambda x: (x.softmax(1).sum(1) * middle).to(dtype), lambda: torch.randn(64, 37))
    nudged = cell(body, lambda _, inputs: (inputs[0].softmax(1).flip(1).sum(1) * middle).to(dtype))
    assert nudged.outcome is Outcome.PASS and "float64 rule" in nudged.notes[0]


def test_where_a_view_begins(cell):
    body = calling(lambda x: x[2:4], lambda: torch.ones(6))
    assert found(cell(body, lambda _, inputs: inputs[0][:2])) == (Kind.OFFSET, "out")


def test_gradients_in_the_same_memory(cell):
    class SharesGradient(torch.autograd.Function):
        forward = staticmethod(lambda _, a, b: a + b)
        backward = staticmethod(lambda _, gradient: ((one := gradient.clone())[:], one[:]))

    def body(run):
        a, b = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
        run.compile(torch.add)(a, b).sum().backward()
        run.observe(a=a, b=b)

    assert found(cell(body, lambda _, inputs: SharesGradient.apply(*inputs))) == (Kind.ALIAS, "a.grad")


def test_an_attention_backend_that_is_left_off(cell):
    body = calling(torch.sin, lambda: torch.ones(2))
    leaked = cell(body, lambda out, _: (torch.backends.cuda.enable_cudnn_sdp(False), out)[1])
    torch.backends.cuda.enable_cudnn_sdp(True)
    assert found(leaked) == (Kind.PYTHON_STATE, "torch.backends.cuda.cudnn_sdp_enabled()")


def test_global_state_after_a_call_that_raised(cell):
    def region(x):
        y = x.sin()
        torch._dynamo.graph_break()
        raise KeyError(y.shape)

    def body(run):
        with run.raises(KeyError):
            run.compile(region)(torch.ones(2))

    assert cell(body).outcome is Outcome.PASS
    leaked = cell(body, lambda out, _: (torch.autocast_increment_nesting(), out)[1])
    torch.autocast_decrement_nesting()
    assert "autocast_increment_nesting" in found(leaked)[1]


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("device-side assert triggered")])
def test_a_result_that_cannot_be_copied_is_never_green(cell, monkeypatch, error):
    def break_copies():
        for reading in ("cpu", "data_ptr"):
            monkeypatch.setattr(torch.Tensor, reading, lambda _: faulty.fail(error))

    body = calling(torch.sin, lambda: torch.ones(2))
    assert found(cell(body, lambda out, _: (break_copies(), out)[1])) == (Kind.UNREADABLE, "out")
    in_eager = cell(calling(torch.cos, lambda: torch.ones(2)))
    assert in_eager.outcome is Outcome.INVALID and "cannot be copied" in in_eager.message and not in_eager.uncheckable


def test_a_broadcast_result_is_compared_without_being_copied_whole(cell):
    body = calling(lambda x: x.sin().expand(10**10, 100), lambda: torch.randn(100))
    assert found(cell(body, lambda out, _: (out[0] * 100).expand(out.shape))) == (Kind.VALUE, "out")


@pytest.mark.parametrize("factor", [0, 1.5])
def test_a_wrong_float64_run_excuses_nothing(cell, monkeypatch, factor):
    borrowed = Shadows.borrowed
    monkeypatch.setattr(Shadows, "borrowed", lambda *args: None if (wide := borrowed(*args)) is None else wide * factor)
    body = calling(torch.sin, lambda: torch.randn(32, 32))
    for fault in (lambda out, _: out * 1.5, lambda _, inputs: (inputs[0] * factor).sin()):
        result = cell(body, fault)
        assert found(result) == (Kind.VALUE, "out") and "float64 is too far from eager" in result.message


def test_eager_may_differ_from_itself_by_rounding_and_by_nothing_else(cell):
    def in_lanes(x, lanes):
        return x.view(len(x), lanes, -1).sum(2).sum(1)

    def reordered(shift):
        runs = itertools.count()

        def body(run):
            lanes = [2, 40, 500, 8][(turn := next(runs)) % 4]
            run.compile(lambda x: in_lanes(x, lanes) + turn * shift)(torch.randn(64, 2000) * 100)

        return body

    body = reordered(0)
    assert cell(body).outcome is Outcome.PASS
    assert cell(body, lambda out, _: out * 1.001).outcome is Outcome.MISMATCH
    assert "cannot be repeated" in cell(reordered(1)).message


def test_rounding_that_only_the_filled_run_shows_is_no_read_of_uninitialised_memory(cell):
    runs = itertools.count()

    def body(run):
        lanes = 500 if next(runs) == 1 else 2
        run.compile(lambda x: x.view(64, lanes, -1).sum(2).sum(1))(torch.randn(64, 2000) * 100)

    assert cell(body).outcome is Outcome.PASS


def test_a_little_of_uninitialised_memory_is_no_rounding(cell):
    body = calling(lambda x: x + torch.empty_like(x).eq(POISON) * 1e-3, lambda: torch.randn(999, 333))
    assert "uninitialised memory, as from" in cell(body).message


def test_a_result_that_cancels_to_noise_may_differ_between_eager_runs(cell):
    runs = itertools.count()

    def body(run):
        order = torch.randperm(2000, generator=torch.Generator().manual_seed(next(runs)))
        run.compile(lambda x: (x - x.mean(1, keepdim=True))[:, order].sum(1))(torch.randn(64, 2000) / 2000)

    assert cell(body).outcome is Outcome.PASS
    assert cell(body, lambda out, _: out + 1e-3).outcome is Outcome.MISMATCH


@pytest.mark.parametrize(("shift", "outcome"), [(0, Outcome.PASS), (0.1, Outcome.INVALID)])
def test_attention_without_a_float64_kernel_may_add_its_gradients_in_any_order(cell, shift, outcome):
    """As the fused kernels of CUDA do."""
    runs, name = itertools.count(), "_scaled_dot_product_flash_attention_for_cpu_backward"

    def racy(cotangent, query, key, value, *_, **__):
        assert query.dtype == torch.float32
        order = torch.randperm(64, generator=torch.Generator().manual_seed(next(runs)))
        return cotangent, (key - key.mean(2, keepdim=True))[:, :, order].sum(2, keepdim=True).expand_as(key), cotangent

    def body(run):
        x, offset = (torch.randn(1, 2, 64, 8) / 64).requires_grad_(), shift * next(runs)
        key = x.detach().clone().requires_grad_()
        run.compile(lambda x, key: nn.functional.scaled_dot_product_attention(x, key, x) + offset)(
            x, key
        ).sum().backward()
        run.observe(key=key)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(name, racy, "CPU")
        assert cell(body).outcome is outcome


def test_a_float64_copy_reads_no_value_while_a_cuda_graph_is_captured(monkeypatch):
    class Reading(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            assert func.__name__ != "tolist", "this would end the capture"
            return func(*args, **kwargs or {})

    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    with Reading():
        assert Shadows().of(torch.ones(3)).dtype == torch.float64


def test_strict_reddens_no_private_note(cell):
    class Asking(nn.Module):
        def forward(self, x):
            self._compiled = torch.compiler.is_compiling()
            return x.sin()

    result = cell(lambda run: run.compile(Asking())(torch.ones(2)), strict=True)
    assert result.outcome is Outcome.PASS and [difference.red for difference in result.differences] == [False]


def test_a_lazy_module_a_packed_dtype_and_vmap_can_be_read(cell):
    def body(run):
        run.observe(lazy=nn.LazyLinear(2), bits=torch.ones(2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
        torch.vmap(lambda row: (run.observe(row), row)[1])(torch.ones(2, 2))
        run.compile(torch.sin)(torch.ones(2))

    result = cell(body)
    assert (result.outcome, result.unchecked) == (Outcome.PASS, [])


def test_a_backend_gets_its_settings_or_the_cell_says_so(cell, tmp_path, monkeypatch):
    def body(run):
        options = {"guard_filter_fn": torch.compiler.skip_guard_on_globals_unsafe, "level": 2}
        run.compile(torch.sin, options=options)(torch.ones(2))

    assert cell(body).unchecked == ["not passed on: options=, which the backend does not take"]
    given = []
    monkeypatch.setattr(faulty, "taking", lambda graph, _, **more: given.append(more) or graph, raising=False)
    (tmp_path / "other").mkdir()
    assert LocalRunner(tmp_path / "other").cell(body, "faulty:taking").unchecked == []
    assert given == [{"options": {"level": 2}}]
