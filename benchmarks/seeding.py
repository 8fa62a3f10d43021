"""A pytest plugin that seeds each test, since some libraries' tests fail now and then on random data."""

import torch


def pytest_runtest_setup() -> None:
    torch.manual_seed(0)
