import os

import torch

os.environ["GAIN"] = "3"


def score(x):
    return x * (int(os.environ["GAIN"]) if torch.compiler.is_compiling() else 1)


torch.compile(score)(torch.tensor([1.0, 2.0]))
