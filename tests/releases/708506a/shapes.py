"""A library. A branch on is_compiling stands in for a miscompile."""

import os

import torch


def smooth(x):
    return x.tanh() * 2


def shifted(x):
    return x + int(torch.compiler.is_compiling() and len(x) == 3)


def kept(x, folder):
    y = x.sin()
    if not os.path.exists(folder):
        os.mkdir(folder)
    os.listdir(folder)
    log = open(os.path.join(folder, "log.txt"), "a")
    log.close()
    torch.save(y, os.path.join(folder, "y.pt"))
    return y.cos()
