"""One seed of each. tests/real/test_long_chaos.py has more, and the faults that take longer to notice."""

from harness.chaos import shake_router, shake_up


def test_a_router_over_two_models(tiny_model, other_model):
    shake_router({"a": tiny_model, "b": other_model}, ["kill", "kill", "stop", "swap", "swap"], seed=1)


def test_up_with_ranks(tiny_model, other_model, tmp_path):
    shake_up(tiny_model, other_model, tmp_path, ["kill", "kill rank", "stop"], seed=1)
