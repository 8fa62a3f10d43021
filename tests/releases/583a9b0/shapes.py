"""A library. A branch on is_compiling stands in for a miscompile."""

import torch


def smooth(x):
    return x.tanh() * 2


def logged(x):
    y = x.sin()
    print(end="")
    return y.cos()


def shifted(x):
    return x + int(torch.compiler.is_compiling() and len(x) == 3)
