"""Every family in every layout, every pairing of a split, and a frozen rank."""

import psutil
import pytest

from harness import serve
from harness.families import all_families
from harness.layouts import SPLITS, check_layout, check_split, write_model
from harness.split import ROUTE, request_for

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

FAMILIES = {family.name: family for family in all_families() if not family.variant}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_layout_is_exact(name, tmp_path):
    family = FAMILIES[name]
    layouts = [*(f"-tp {ranks}" for ranks in family.tensor_ranks), "-pp 2", "-pp 3", "-dp 2"]
    layouts += ["-dp 3 -ep", "-dp 2 -tp 2 -ep"] if family.has_experts else []
    with serve(write_model(family, tmp_path)) as alone:
        for layout in layouts:
            check_layout(tmp_path, layout, alone)


@pytest.mark.parametrize("mode", ["pull", "push"])
@pytest.mark.parametrize("name", ["qwen3", "kimi_linear"])
def test_every_split_is_exact(name, mode, tmp_path):
    with serve(write_model(FAMILIES[name], tmp_path)) as alone:
        for layouts in SPLITS:
            check_split(tmp_path, layouts, mode, alone)


def test_a_frozen_rank_fails_its_group(tiny_model):
    with serve(tiny_model, "-tp", 2) as server:
        psutil.Process(server.pid).children()[0].suspend()
        reply = server.post(ROUTE, request_for([11, 12]))
        assert reply.status_code >= 500
        assert "has not answered" in reply.text
        assert server.get("/health").status_code == 503
        assert server.wait() == 1
