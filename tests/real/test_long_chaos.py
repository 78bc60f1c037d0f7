import pytest

from harness.chaos import shake_router, shake_up

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("seed", "mode"), [(2, "pull"), (3, "push")])
def test_a_router_over_two_models(tiny_model, other_model, seed, mode):
    shake_router({"a": tiny_model, "b": other_model}, ["kill", "stop", "swap"] * 6, seed, mode)


@pytest.mark.parametrize(("seed", "layout"), [(2, "-tp"), (3, "-pp"), (4, "-dp")])
def test_up_with_ranks(tiny_model, other_model, tmp_path, seed, layout):
    shake_up(tiny_model, other_model, tmp_path, ["kill", "kill rank", "stop", "stop rank"] * 2, seed, layout)
