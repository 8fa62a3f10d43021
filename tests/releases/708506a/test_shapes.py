import pytest
import shapes
import torch


def test_smooth_and_kept():
    assert shapes.smooth(torch.zeros(2, requires_grad=True)).sum() == 0
    assert shapes.kept(torch.zeros(2), "kept").sum() == 2


@pytest.mark.parametrize("size", [2, 3])
def test_shifted(size):
    assert shapes.shifted(torch.ones(size)).sum() == size
