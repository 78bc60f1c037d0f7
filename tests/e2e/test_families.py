"""Each family's model alone, without an engine: against `transformers`, and against itself however it is run."""

import random
from types import SimpleNamespace

import pytest
import torch

from harness.families import all_families, make_model, probe, publish
from harness.reference import FLOAT32_TOLERANCE, mean_error, reference_logprobs

TOKENS = random.Random(0).choices(range(3, 500), k=170)
LOWER_PRECISIONS = [
    {"dtype": "bfloat16"},
    {"dtype": "bfloat16", "quantization": "int8", "fp8_cache": True},
]


@pytest.fixture(scope="module", params=all_families(), ids=lambda family: family.name)
def case(request, tmp_path_factory):
    family = request.param
    folder = tmp_path_factory.mktemp(family.name)
    model = make_model(family)
    model.save_pretrained(folder / "saved")
    expected = reference_logprobs(model, TOKENS)
    whole = probe(folder / "saved", TOKENS)
    return SimpleNamespace(
        family=family, folder=folder, saved=folder / "saved", model=model, expected=expected, whole=whole
    )


def error_of(case, logprobs):
    return mean_error(torch.tensor(logprobs), case.expected)


def test_the_start_of_the_prompt_moves_the_reference(case):
    changed = reference_logprobs(case.model, TOKENS[100:116] + TOKENS[16:])
    assert mean_error(changed[-40:], case.expected[-40:]) > 4 * FLOAT32_TOLERANCE


def test_float32_matches_in_both_spellings(case):
    published = probe(publish(case.family, case.saved, case.folder / "hub"), TOKENS)
    errors = [error_of(case, logprobs) for logprobs in (case.whole, published)]
    print(f"float32 mean error: saved {errors[0]:.1e}, published {errors[1]:.1e}")
    assert max(errors) < FLOAT32_TOLERANCE


def test_bfloat16_is_as_close_as_the_references_own(case):
    rounded = type(case.model).from_pretrained(case.saved, dtype=torch.bfloat16).eval()
    theirs = mean_error(reference_logprobs(rounded, TOKENS), case.expected)
    ours = error_of(case, probe(case.saved, TOKENS, dtype="bfloat16"))
    print(f"bfloat16 mean error: {ours:.1e}, transformers' own {theirs:.1e}")
    assert ours <= 2 * theirs


def combined_ways(family):
    """Few runs that each differ in many ways. The last chunk of 14 has one token."""
    return [
        {"chunk": 37, "overshoot": 3, "block_size": 48, "layout": "LBNHC", "tp": max(family.tensor_ranks), "pp": 2},
        {"chunk": 14, "threads": 2, "layout": "BHLNC"} | ({"tp": 2, "ep": True} if family.has_experts else {}),
    ]


def each_way(family):
    return [
        {"chunk": 1},
        {"chunk": 7, "threads": 3, "block_size": 48, "layout": "LBNHC"},
        {"chunk": 37, "overshoot": 3, "block_size": 128, "layout": "BHLNC"},
        {"chunk": 50, "pp": 3},
        *({"chunk": 90, "tp": ranks} for ranks in family.tensor_ranks),
        *([{"chunk": 90, "tp": 2, "pp": 2, "ep": True}] if family.has_experts else []),
    ]


def test_the_bits_do_not_depend_on_how_it_is_run(case):
    for way in (combined_ways if case.family.variant else each_way)(case.family):
        assert probe(case.saved, TOKENS, **way) == case.whole, way
    for precision in [] if case.family.variant else LOWER_PRECISIONS:
        whole = probe(case.saved, TOKENS, **precision)
        assert error_of(case, whole) < 0.5, precision
        for way in [{"chunk": 1}, *combined_ways(case.family)]:
            assert probe(case.saved, TOKENS, **precision, **way) == whole, (precision, way)


def test_dummy_weights_give_finite_output_that_depends_on_the_prompt(case):
    first, second = (probe(case.saved, start + TOKENS[4:24], dummy=True) for start in (TOKENS[:4], TOKENS[-4:]))
    assert all(-40 < logprob < 0 for logprob in first)
    assert first[-1] != second[-1]
