"""Every family in every layout, every pairing of a split, a frozen rank, and two hosts over TCP."""

import psutil
import pytest

from harness import Process, serve
from harness.families import all_families
from harness.hosts import NoNamespaces, network_of
from harness.layouts import SPLITS, check_layout, check_split, write_model
from harness.measuring import NO_DRAFTS
from harness.split import ROUTE, answer, random_prompt, request_for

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


def test_two_hosts_without_shared_memory(tiny_model):
    """The prompt's activations are far more than a socket holds."""
    body = request_for(random_prompt(3000, seed=0))
    try:
        with network_of(2) as (first, second), serve(tiny_model) as alone:
            flags = f"-tp 2 -pp 2 --nnodes 2 --master-addr {first.address} --max-num-batched-tokens 2K".split()
            env = {"UCX_TLS": "tcp"}
            with (
                Process("serve", tiny_model, *flags, *NO_DRAFTS, "--node-rank", 1, prefix=second.prefix, env=env),
                serve(tiny_model, *flags, host=first.address, prefix=first.prefix, env=env) as head,
            ):
                assert answer(head.post_ok(ROUTE, body)) == answer(alone.post_ok(ROUTE, body))
    except NoNamespaces as error:
        pytest.skip(str(error))
