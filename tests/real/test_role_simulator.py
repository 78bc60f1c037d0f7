"""Free roles beside the best fixed split and beside unsplit instances, with 100 of them in simulated time."""

import json
import subprocess

import pytest

from harness import binary

pytestmark = pytest.mark.slow


def simulate(site, load):
    return json.loads(subprocess.check_output([binary("role_simulator"), site, load]))


@pytest.mark.parametrize("site", ["cpu", "gpu", "mixed"])
def test_they_serve_more_under_a_swinging_load(site):
    result = simulate(site, "swing")
    assert result["free"] >= 1.3 * max(result["fixed"], result["unsplit"])


@pytest.mark.parametrize("load", ["prompts", "replies", "chat"])
@pytest.mark.parametrize("site", ["cpu", "gpu", "mixed"])
def test_they_serve_no_fewer_under_a_steady_load(site, load):
    result = simulate(site, load)
    assert result["free"] >= max(result["fixed"], result["unsplit"])
