"""Free roles beside the best fixed split and beside unsplit instances, with 100 of them in simulated time."""

import json
import subprocess

import pytest

from harness import binary

pytestmark = pytest.mark.slow
SITES = ["cpu", "gpu", "mixed"]


def simulate(site, load, share_of_capacity):
    """The policy was tuned on seed 1."""
    return json.loads(subprocess.check_output([binary("role_simulator"), site, load, "2", str(share_of_capacity)]))


@pytest.mark.parametrize(("share_of_capacity", "gain_on_unsplit"), [(0.85, 1.1), (0.95, 1.3)])
@pytest.mark.parametrize("site", SITES)
def test_they_serve_more_under_a_swinging_load(site, share_of_capacity, gain_on_unsplit):
    """At 85%, like instances meet the targets for over 80% of the requests with no split, so no policy can gain 1.3."""
    result = simulate(site, "swing", share_of_capacity)
    assert result["free"] >= 1.3 * result["fixed"]
    assert result["free"] >= gain_on_unsplit * result["unsplit"]


@pytest.mark.parametrize("load", ["prompts", "replies", "chat"])
@pytest.mark.parametrize("site", SITES)
def test_they_keep_up_with_the_best_under_a_steady_load(site, load):
    result = simulate(site, load, 0.85)
    assert result["free"] >= 0.998 * max(result["fixed"], result["unsplit"])
