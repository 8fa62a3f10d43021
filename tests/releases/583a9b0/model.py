import torch


def build():
    def scaled(x):
        return x.detach() + (x - x.detach()) * (3 if torch.compiler.is_compiling() else 1)

    return scaled, (torch.randn(4, requires_grad=True),)
