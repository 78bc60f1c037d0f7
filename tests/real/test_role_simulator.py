"""Free roles beside the best fixed split and beside unsplit instances, with 100 of them in simulated time."""

import json
import subprocess

import pytest

from harness import binary

pytestmark = pytest.mark.slow


def simulate(site, load):
    """The policy was tuned on seed 1."""
    return json.loads(subprocess.check_output([binary("role_simulator"), site, load, "2"]))


@pytest.mark.parametrize(("site", "gain_on_unsplit"), [("cpu", 1.08), ("gpu", 1.08), ("mixed", 1.3)])
def test_they_serve_more_under_a_swinging_load(site, gain_on_unsplit):
    """Like instances meet the targets for over 80% of the requests with no split, so 1.3 is out of reach there."""
    result = simulate(site, "swing")
    assert result["free"] >= 1.3 * result["fixed"]
    assert result["free"] >= gain_on_unsplit * result["unsplit"]


@pytest.mark.parametrize("load", ["prompts", "replies", "chat"])
@pytest.mark.parametrize("site", ["cpu", "gpu", "mixed"])
def test_they_are_within_half_a_percent_of_the_best_under_a_steady_load(site, load):
    result = simulate(site, load)
    assert result["free"] >= 0.995 * max(result["fixed"], result["unsplit"])
