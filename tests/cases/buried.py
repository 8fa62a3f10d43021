"""The programs of bugs/ that fail on torch 2.13, each in the middle of a transformer of about 100 operators.

Each target has the name of its program, and the lines at fault are marked with that name. `forces_cannot_be_trained` is
missing: every differentiable operator has that limit, so it has no line.
"""

import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import nn

WIDTH = 16


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.between = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.mix, self.join = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.widen, self.narrow = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        query, key, value = self.mix(self.before(x)).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        attention = (query @ key.transpose(-2, -1) / 4).softmax(-1)
        x = x + self.join((attention @ value).transpose(1, 2).flatten(2))
        hidden = self.widen(self.between(x))
        return x + self.narrow(hidden * (1.7 * hidden).sigmoid())


class Model(nn.Module):
    """The middle layer returns the hidden state, or that and more results for the caller."""

    def __init__(self, layer):
        super().__init__()
        self.early = nn.Sequential(Block(), Block())
        self.middle = layer()
        self.late = nn.Sequential(Block(), Block())

    def forward(self, x, *more):
        hidden = self.middle(self.early(x), *more)
        if isinstance(hidden, tuple):
            return self.late(hidden[0]), *hidden[1:]
        return self.late(hidden)


def tokens(length=6):
    return torch.randn(2, length, WIDTH)


def adam_zero_warmup_rate_gives_nan():
    class Adapting(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.randn(WIDTH))
            self.shift.grad = torch.randn(WIDTH).relu()
            self.optimizer = torch.optim.AdamW([self.shift], lr=torch.tensor(0.0), foreach=False)

        def forward(self, x):
            self.optimizer.step()  # adam_zero_warmup_rate_gives_nan
            return x + self.shift

    return Model(Adapting), (tokens(),)


def adding_zeros_flips_infinity():
    class Rounding(nn.Module):
        def forward(self, x):
            level = x.detach().ceil()
            level = level + torch.zeros_like(level)  # adding_zeros_flips_infinity
            return x + 0.1 * level.reciprocal().tanh()

    return Model(Rounding), (tokens(),)


def annealed_loss_threshold_goes_stale():
    class Robust(nn.Module):
        def forward(self, x, width):
            residual = x * width
            loss = F.huber_loss(residual, torch.zeros_like(x), delta=width + 0.25)  # annealed_loss_threshold_goes_stale
            return x * loss.tanh()

    return Model(Robust).requires_grad_(False), [(tokens(), width) for width in (0.5, 1.0, 2.0, 3.5)]


def autocast_exit_skipped_after_error():
    class Whitening(nn.Module):
        def forward(self, x, covariance):
            with torch.autocast("cpu", dtype=torch.bfloat16):  # autocast_exit_skipped_after_error
                factor = torch.linalg.cholesky(covariance)  # autocast_exit_skipped_after_error
            return x @ factor

    return Model(Whitening), [(tokens(), torch.eye(WIDTH)), (tokens(), -torch.eye(WIDTH))]


def autocast_object_change_unguarded():
    region = torch.autocast("cpu", dtype=torch.bfloat16)

    @torch.compiler.disable
    def choose(dtype):
        region.fast_dtype = dtype

    class Projection(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) / 4)

        def forward(self, x):
            with region:  # autocast_object_change_unguarded
                projected = x @ self.weight  # autocast_object_change_unguarded
            return projected.float(), projected

    model = Model(Projection)

    def step(x, dtype):
        choose(dtype)
        return model(x)

    return step, [(tokens(), torch.bfloat16), (tokens(), torch.float16)]


def autocast_off_region_backward_in_bf16():
    class ExactHead(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(WIDTH, WIDTH) * 0.01)

        def forward(self, x):
            features = x.detach().float() * 0.2 + 2000
            with torch.autocast("cpu", enabled=False):
                scores = features @ self.weight  # autocast_off_region_backward_in_bf16
            return x + (scores[0] - scores[1])

    model = Model(ExactHead)

    @torch.compiler.disable(recursive=False)
    def under_autocast(x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return model(x)

    return lambda x: under_autocast(x), (tokens(),)


class Picking(nn.Module):
    def forward(self, x, bank, which):
        picked = bank.tanh()[which]  # bad_index_changes_exception_type bad_index_in_openmp_kernel_aborts
        return x + picked[:, :6, :WIDTH]


def bad_index_changes_exception_type():
    return Model(Picking), (tokens(), tokens(), torch.tensor([0, 4]))


def bad_index_in_openmp_kernel_aborts():
    torch._inductor.config.cpp.dynamic_threads = True
    return Model(Picking), (tokens(), torch.randn(2, 150, 160), torch.tensor([0, 4]))


def channel_shuffle_drops_channels_last():
    class Shuffling(nn.Module):
        def __init__(self):
            super().__init__()
            self.shuffle = nn.ChannelShuffle(3)

        def forward(self, x):
            image = x.unflatten(-1, (4, 4)).contiguous(memory_format=torch.channels_last)
            shuffled = self.shuffle(image)  # channel_shuffle_drops_channels_last
            return x + shuffled.flatten(2), shuffled

    return Model(Shuffling).requires_grad_(False), (tokens(),)


def coupled_recurrence_never_compiles():
    class Recurrence(nn.Module):
        def __init__(self):
            super().__init__()
            self.total, self.product = nn.Parameter(torch.tensor(0.2)), nn.Parameter(torch.tensor(0.1))

        def forward(self, x):
            total, product = self.total, self.product
            for _ in range(24):
                total, product = total + product, total * product  # coupled_recurrence_never_compiles
            return x * (total - product)

    return Model(Recurrence), (tokens(),)


def detached_output_unhooks_its_slices():
    class Logging(nn.Module):
        def forward(self, x):
            squashed = x.tanh()
            return x * 0.5, squashed[:1], squashed[1:], squashed.detach()  # detached_output_unhooks_its_slices

    return Model(Logging), (tokens(),)


def erf_loses_small_arguments():
    class Gate(nn.Module):
        def forward(self, x):
            small = x * 1e-7
            gate = torch.erf(small)  # erf_loses_small_arguments
            return x + gate * 1e7

    return Model(Gate), (tokens(),)


def eval_dropout_loses_input_mutation():
    class Shifting(nn.Module):
        def forward(self, x):
            hidden = x * 0.5
            kept = F.dropout(hidden, p=0.2, training=False)  # eval_dropout_loses_input_mutation
            kept.sub_(x.sin())
            return hidden + x

    return Model(Shifting), (tokens(),)


def float_of_size_parity_raises():
    class Parity(nn.Module):
        def forward(self, x):
            shifted = x - float(x.size(1) % 2 == 0)  # float_of_size_parity_raises
            return shifted * 0.5

    return Model(Parity), [(tokens(6),), (tokens(10),)]


def index_add_accepts_negative_index():
    class Binning(nn.Module):
        def forward(self, x, where):
            amounts = x[:, :3].sin()
            binned = x.index_add(1, where, amounts)  # index_add_accepts_negative_index
            return binned * 0.5

    return Model(Binning).requires_grad_(False), (tokens(), torch.tensor([3, -2, 0]))


def indexed_write_through_bit_view():
    class Flags(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("flags", torch.zeros(WIDTH))

        def forward(self, x, where):
            self.flags.view(torch.int32)[where] = 3  # indexed_write_through_bit_view
            return x + self.flags

    return Model(Flags), (tokens(), torch.tensor([1]))


def int8_matmul_skips_wraparound():
    class Quantised(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(5, 12, (1, 3, WIDTH), dtype=torch.int8))

        def forward(self, x):
            row = (x[:1, :1, :3].detach() > 0).to(torch.int8) + 8
            sums = row @ self.codes  # int8_matmul_skips_wraparound
            return x + sums.float() / 128

    return Model(Quantised), (tokens(),)


def integer_noise_is_all_zeros():
    class Jitter(nn.Module):
        def forward(self, x, positions):
            noise = torch.rand_like(positions)  # integer_noise_is_all_zeros
            return x + (positions + noise) / WIDTH

    return Model(Jitter), (tokens(), torch.arange(WIDTH))


def method_closure_append_lost():
    journal = []

    class Recorder:
        def note(self):
            journal.append("visited")  # method_closure_append_lost

    class Noting(nn.Module):
        def forward(self, x):
            Recorder().note()
            return x.cos()

    return Model(Noting), (tokens(),)


def minimum_loses_zero_sign():
    class Floor(nn.Module):
        def forward(self, x):
            first, second = x.detach()[0, 0, :3].abs() * -0.0, x.detach()[0, 1, :3].relu()
            lower = first.minimum(second)  # minimum_loses_zero_sign
            return x + F.pad(torch.ones(3).copysign(lower), (0, WIDTH - 3))

    return Model(Floor), (tokens(),)


def overlap_on_second_call_unguarded():
    class Bump(nn.Module):
        def forward(self, x, written, read):
            written.mul_(2)  # overlap_on_second_call_unguarded
            return x + (written - read)  # overlap_on_second_call_unguarded

    shared = torch.randn(WIDTH + 3)
    return Model(Bump), [(tokens(), torch.randn(WIDTH), torch.randn(WIDTH)), (tokens(), shared[:WIDTH], shared[3:])]


def scatter_result_shares_input_storage():
    class Patching(nn.Module):
        def forward(self, x, table):
            rows = x.detach()[0, :2]
            patched = table.slice_scatter(rows, dim=0, start=2, end=4)  # scatter_result_shares_input_storage
            table.copy_(patched)
            return x * 0.5, patched

    return Model(Patching).requires_grad_(False), (tokens(), torch.randn(6, WIDTH))


def second_jacobian_of_trace_segfaults():
    def isotropic_part(stress):
        return stress.trace() * torch.eye(4)  # second_jacobian_of_trace_segfaults

    class Curvature(nn.Module):
        def forward(self, x):
            stress = x.detach()[0, :4, :4]
            curvature = torch.func.jacfwd(torch.func.jacfwd(isotropic_part))(stress)  # second_jacobian_of_trace_segfaults
            return x * 0.5, curvature

    return Model(Curvature).requires_grad_(False), (tokens(),)


def sparse_gather_backward_fails():
    class Choosing(nn.Module):
        def __init__(self):
            super().__init__()
            self.scores = nn.Parameter(torch.randn(6, 32))

        def forward(self, x, picks):
            chosen = self.scores.gather(1, picks, sparse_grad=True)  # sparse_gather_backward_fails
            return x + chosen * 2

    return Model(Choosing), (tokens(), torch.randint(32, (6, WIDTH)))


def transpose_in_place_loses_alias():
    class Turning(nn.Module):
        def forward(self, x):
            base = x.detach()[0].abs()
            base.transpose_(1, 0)  # transpose_in_place_loses_alias
            part = base[:-1]  # transpose_in_place_loses_alias
            part.mul_(-1)
            return x * 0.5, base, part

    return Model(Turning).requires_grad_(False), (tokens(),)


def unused_head_gets_zero_gradient():
    class Heads(nn.Module):
        def __init__(self):
            super().__init__()
            self.extra = nn.Linear(WIDTH, 3)

        def forward(self, x):
            side = self.extra(x)  # unused_head_gets_zero_gradient
            return x * 0.5, side

    return Model(Heads), (tokens(),)


def variance_of_offset_data_is_inexact():
    class Calibrated(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("readings", torch.randn(6, 9000) + 3e5)

        def forward(self, x):
            spread = self.readings.var(dim=1)  # variance_of_offset_data_is_inexact
            return x * spread[:, None]

    return Model(Calibrated), (tokens(),)
