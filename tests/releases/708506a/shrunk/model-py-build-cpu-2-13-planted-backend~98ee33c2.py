# Exits 0 if torch.compile agrees with eager.
#
# With torch 2.13.0+cpu on cpu: value at call 1, out[0]: 4 of 4 elements, worst at [2]: eager -0.999698579,
# planted:backend 0.0121284341, float64 -0.999698579 (RMS error against float64: eager 0, planted:backend 0.67)
import sys

sys.path.append(".")
import planted
import torch


def program(mul):
    tanh = torch.tanh(mul)  # model.py:5
    return (tanh,)


def run(function):
    mul = torch.tensor([3.1, -0.6, -4.4, 1.1])
    out = function(mul)
    return out[0]


print("eager:   ", eager := run(program))
print("compiled:", compiled := run(torch.compile(program, backend=planted.backend)))
torch.testing.assert_close(compiled, eager, rtol=0, atol=0.51, equal_nan=True)
