import torch


def gate(x):
    return torch.tanh(x * 2) + 1


def build():
    return gate, (torch.randn(4),)
