import pytest
import torch

from compile_suite.conformance.planning import plan
from compile_suite.eager.passive import tensors_in
from compile_suite.model.samples import DRAWS, ERRORS, MODULES, NETWORKS, OPS, OPS_FULL, Subject
from compile_suite.plugin.subjects import subjects
from compile_suite.standalone.samples import unpack


def samples(name, family=OPS, dtype="float32", aspect=""):
    return plan(Subject(family, name, dtype, aspect), varies=True).samples


def calls(*subject):
    return [unpack(sample.function, sample.data, torch.device("cpu"))[1:] for sample in samples(*subject)]


@pytest.mark.parametrize(
    ("operator", "words"),
    [
        ("topk", "largest=False"),
        ("cumsum", ", -1"),
        ("nn.functional.cross_entropy", "label_smoothing=0.2"),
        ("fmod", ", 2.5)"),
        ("sum", "float32[5,133]"),
        ("floor", "with special values"),
    ],
)
def test_samples_go_past_the_database(operator, words):
    assert any(words in sample.name for sample in samples(operator))


def test_few_samples_differ_in_rank_strides_and_emptiness():
    firsts = [args[0] for args, _ in calls("softmax")]
    assert len(firsts) <= 15
    assert {tensor.dim() for tensor in firsts} == {0, 1, 2, 3}
    assert any(not tensor.numel() for tensor in firsts)
    strides = {tensor.stride()[-1] for tensor in firsts if not tensor.is_contiguous()}
    assert len(strides) == 2 and 1 not in strides
    assert all(tensor.requires_grad for tensor in firsts)


def test_only_what_eager_can_differentiate_wants_a_gradient():
    args, _ = next(call for call in calls("nn.functional.batch_norm") if call[0][1] is not None and call[0][0].numel())
    assert args[0].requires_grad and not args[1].requires_grad  # the running mean has none


def test_the_choice_repeats_and_names_each_sample_once():
    first, second = (samples("nn.functional.avg_pool2d") for _ in range(2))
    assert [it.name for it in first] == [it.name for it in second]
    assert len({it.name for it in first}) == len(first)
    torch.testing.assert_close(calls("sin"), calls("sin"), rtol=0, atol=0, equal_nan=True)


def test_reading_the_database_leaves_torchs_flags_free():
    samples("abs")
    assert not torch.backends.flags_frozen()


def test_the_full_tier_has_every_sample_and_the_other_forms():
    chosen, everything = ({sample.name for sample in samples("add", family)} for family in (OPS, OPS_FULL))
    assert chosen < everything
    for words in ("add_(", "on a copy", "out="):
        assert any(words in name for name in everything)
    assert all("int8" in sample.name for sample in samples("add", OPS_FULL, "int8"))


@pytest.mark.filterwarnings("ignore")
def test_error_inputs_raise_in_eager():
    refused = samples("cat", OPS_FULL, aspect=ERRORS)
    assert refused
    for sample in refused:
        function, args, kwargs = unpack(sample.function, sample.data, torch.device("cpu"))
        with pytest.raises((RuntimeError, ValueError, IndexError, TypeError)):
            function(*args, **kwargs)


def test_a_module_is_checked_in_train_and_in_eval_with_statistics_that_matter():
    modules = [args[0] for args, _ in calls("nn.BatchNorm2d", MODULES)]
    for training in (True, False):
        tracking = [it for it in modules if it.training is training and it.running_mean is not None and it.affine]
        assert tracking and all(it.running_mean.all() and (it.weight != 1).all() for it in tracking)


def test_every_call_that_the_catalog_writes_becomes_a_sample():
    written = [row for family in (NETWORKS, OPS_FULL) for row in subjects(family, False) if row.written]
    assert any(row.aspect == DRAWS for row in written)
    for row in written:
        assert len(plan(row, varies=True).samples) == len(row.written), row.scenario


@pytest.mark.parametrize(
    ("operator", "option", "ignored"),
    [
        ("nan_to_num", "posinf", None),
        ("linalg.solve_triangular", "unitriangular", False),
        ("nn.functional.cosine_similarity", "eps", 1e-8),
    ],
)
def test_an_option_that_is_idle_on_the_databases_values_gets_others(operator, option, ignored):
    def changes_the_result(function, args, kwargs):
        given, without = function(*args, **kwargs), function(*args, **{**kwargs, option: ignored})
        return not torch.allclose(given, without, equal_nan=True)

    assert any(changes_the_result(*unpack(it.function, it.data, torch.device("cpu"))) for it in samples(operator))


def test_a_sample_is_kept_for_an_option_that_changes_only_gradients():
    padded = [
        (args[1], kwargs["padding_idx"]) for args, kwargs in calls("nn.functional.embedding") if "padding_idx" in kwargs
    ]
    assert any((indices == padding).any() for indices, padding in padded)


@pytest.mark.parametrize(
    ("operator", "option", "position", "ignored"),
    [
        ("nn.functional.avg_pool2d", "count_include_pad", 5, True),  # which divisor_override cancels
        ("nn.functional.avg_pool2d", "ceil_mode", 4, False),
        ("nn.functional.max_pool2d", "ceil_mode", 5, False),
        ("bucketize", "right", 9, False),  # which needs a tie
        ("cumsum", "dtype", 9, None),
    ],
)
def test_each_option_changes_the_result_of_some_sample_by_itself(operator, option, position, ignored):
    def changes_the_result(function, args, kwargs):
        others = (args, {**kwargs, option: ignored})
        if position < len(args):
            others = ((*args[:position], ignored, *args[position + 1 :]), kwargs)
        given, without = (tensors_in(function(*a, **k))[0] for a, k in ((args, kwargs), others))
        return given.dtype != without.dtype or not torch.equal(given.nan_to_num(), without.nan_to_num())

    made = plan(Subject(OPS, operator, "float32"), varies=True)
    assert made.options[option]
    assert any(changes_the_result(*unpack(it.function, it.data, torch.device("cpu"))) for it in made.samples)


def test_an_option_that_changes_nothing_is_counted():
    assert plan(Subject(OPS, "sort", "float32"), varies=True).options == {
        "dim": True,
        "descending": True,
        "stable": False,
    }
    with_and_without = (plan(Subject(OPS, "nn.functional.embedding", "float32"), True, it) for it in (True, False))
    assert [it.options["padding_idx"] for it in with_and_without] == [True, False]
