"""Reported bugs that raise, crash or hang, or that lose an error."""

from __future__ import annotations

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values, parameter


@scenario(requires="index_errors", links=UPSTREAM + "195402")
def bad_index_changes_exception_type(run: Run) -> None:
    """An index that is out of range raises IndexError."""
    pick = run.compile(lambda bank, which: bank.tanh()[which])
    with run.raises(IndexError):
        pick(torch.randn(2, 5, 6, device=run.device), torch.tensor([0, 4], device=run.device))


@scenario(requires=["index_errors", "cpp_kernels"], links=UPSTREAM + "195402")
def bad_index_in_openmp_kernel_aborts(run: Run) -> None:
    """It does so from a parallel kernel too. The option emits OpenMP even on one core."""
    pick = run.compile(lambda bank, which: bank.tanh()[which], options={"cpp.dynamic_threads": True})
    with run.raises(IndexError):
        pick(torch.randn(2, 150, 160, device=run.device), torch.tensor([0, 4], device=run.device))


@scenario(requires="index_errors", links=UPSTREAM + "185885")
def index_add_accepts_negative_index(run: Run) -> None:
    """`index_add` refuses a negative index."""
    accumulate = run.compile(lambda bins, where, amounts: bins.index_add(0, where, amounts))
    bins, amounts = torch.zeros(6, 2, device=run.device), torch.ones(3, 2, device=run.device)
    with run.raises((RuntimeError, IndexError), match="out of"):
        accumulate(bins, torch.tensor([3, -2, 0], device=run.device), amounts)


@scenario(tier="full", timeout=45, links=UPSTREAM + "148073", export=False)
def coupled_recurrence_never_compiles(run: Run) -> None:
    """Two dozen steps of a scalar recurrence with gradients compile in good time."""

    @run.compile
    def recur(total: torch.Tensor, product: torch.Tensor) -> torch.Tensor:
        for _ in range(24):
            total, product = total + product, total * product
        return total - product

    total, product = parameter(0.5, run.device), parameter(0, run.device)
    result = recur(total, product)
    result.backward()
    run.observe(total=total, product=product)
    assert_values(result, 0.5)


@scenario(links=UPSTREAM + "197810")
def float_of_size_parity_raises(run: Run) -> None:
    """A parity test on a symbolic length can be turned into a float."""
    even_bonus = run.compile(lambda scores: scores - float(scores.size(0) % 2 == 0), dynamic=True)
    assert_values(even_bonus(torch.zeros(10, 4, device=run.device)), -1)


@scenario(requires="cpp_kernels", links=UPSTREAM + "190856")
def second_jacobian_of_trace_segfaults(run: Run) -> None:
    """The second forward-mode Jacobian of a linear function is zero."""

    def isotropic_part(stress: torch.Tensor) -> torch.Tensor:
        return stress.trace() * torch.eye(4, device=stress.device)

    curvature = run.compile(lambda stress: torch.func.jacfwd(torch.func.jacfwd(isotropic_part))(stress))
    result = curvature(torch.randn(4, 4, device=run.device))
    assert result.shape == (4,) * 6
    assert not result.any()


@scenario(requires="sparse", links=UPSTREAM + "170761")
def sparse_gather_backward_fails(run: Run) -> None:
    """`gather` with `sparse_grad` gives a sparse gradient."""
    chosen = run.compile(lambda scores, picks: scores.gather(1, picks, sparse_grad=True) * 2)
    scores = parameter([[1, 2, 3], [4, 5, 6]], run.device)
    chosen(scores, torch.tensor([[1], [2]], device=run.device)).sum().backward()
    run.observe(scores=scores)
    assert_values(scores.grad, [[0, 2, 0], [0, 0, 2]])


@scenario(requires="sparse", links=UPSTREAM + "164823")
def sparse_result_fails_to_compile(run: Run) -> None:
    """A region can return a scaled sparse copy of its input."""
    halve_nonzeros = run.compile(lambda grid: grid.to_sparse() * 0.5)
    assert_values(halve_nonzeros(torch.tensor([[0.0, 2.0], [4.0, 0.0]], device=run.device)), [[0, 1], [2, 0]])
