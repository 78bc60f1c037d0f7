"""One copy of the packed weights for the instances of `estafet up`, and for data-parallel ranks."""

import os
import re
import shutil
from pathlib import Path

import psutil
import pytest

from harness import Server, expect_startup_failure, serve, wait_until
from harness.chaos import replace_weights
from make_tiny_checkpoint import make_checkpoint
from router_support import COMPLETIONS, instances_of, reference, uncached_request

SMALL = ["--threads", 1, "--kv-cache-memory-bytes", "64M"]
STORE = "memfd:estafet-weights"
MIB = 2**20
# Processes on different NUMA nodes would each have a copy.
ONE_NODE = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


@pytest.fixture(scope="module")
def wide_models(tmp_path_factory):
    """Two checkpoints that fill several huge pages."""
    wide = {"intermediate_size": 16384}
    return [make_checkpoint(tmp_path_factory.mktemp("wide"), seed=seed, config_overrides=wide) for seed in (0, 1)]


@pytest.fixture(scope="module")
def answer(tiny_model):
    with serve(tiny_model) as alone:
        assert STORE not in Path(f"/proc/{alone.pid}/maps").read_text()
        return reference(alone, uncached_request())


def bytes_in(text):
    count, unit = text.split()
    return float(count) * {"KiB": 2**10, "MiB": MIB}[unit]


def loads(server):
    """The bytes that each process has taken from the store, and those that it has packed."""
    found = re.findall(r"Shared weights: (\S+ .iB), of which this process packed (\S+ .iB)", server.log)
    return [(bytes_in(shared), bytes_in(packed)) for shared, packed in found]


def store_bytes(server):
    (store,) = (link for link in Path(f"/proc/{server.pid}/fd").glob("*") if STORE in str(link.resolve()))
    return store.stat().st_blocks * 512


def restart(server, instances):
    count = len(loads(server)) + len(instances)
    for instance in instances:
        instance.kill()
    wait_until(lambda: len(loads(server)) == count)
    wait_until(lambda: [entry["health"] for entry in instances_of(server)] == ["up"] * 2)


def test_instances_pack_one_copy_and_none_when_they_restart(tiny_model, answer):
    with Server("up", tiny_model, *SMALL, prefix=ONE_NODE) as server:
        (whole, first), (_, second) = loads(server)
        assert first + second == pytest.approx(whole, abs=200)
        restart(server, psutil.Process(server.pid).children())
        assert loads(server)[2:] == [(whole, 0)] * 2
        assert reference(server, uncached_request()) == answer


def test_a_changed_checkpoint_is_packed_anew_and_the_old_copy_goes(wide_models, tmp_path):
    folder = shutil.copytree(wide_models[0], tmp_path / "checkpoint")
    with Server("up", folder, *SMALL, prefix=ONE_NODE) as server, serve(wide_models[1]) as changed:
        prefill, decode = psutil.Process(server.pid).children()
        whole = loads(server)[0][0]
        replace_weights(folder, wide_models[1])
        restart(server, [decode])
        assert store_bytes(server) >= 1.99 * whole
        restart(server, [prefill])
        assert loads(server)[2:] == [(whole, whole), (whole, 0)]
        wait_until(lambda: store_bytes(server) <= whole + 6 * MIB < 2 * whole)
        assert reference(server, uncached_request()) == reference(changed, uncached_request())


def test_replicas_share_their_slices_and_their_draft_model(tiny_model, other_model, answer):
    drafting = ["--speculative-config", {"model": str(other_model), "num_speculative_tokens": 2}]
    with serve(tiny_model, "-dp", 2, "-tp", 2, *drafting, prefix=ONE_NODE) as server:
        shared, packed = map(sum, zip(*loads(server), strict=True))
        assert len(loads(server)) == 4 and packed == pytest.approx(shared / 2, abs=400)
        for rank in "01":
            reply = server.post_ok(COMPLETIONS, uncached_request(), headers={"X-data-parallel-rank": rank})
            assert reply["choices"] == answer


def test_the_size_of_the_cache_counts_shared_weights_once(tiny_model):
    def counted(command, *flags, **options):
        no_room = ["--gpu-memory-utilization", 1e-9, "--threads", 1]
        server = Server(command, tiny_model, *no_room, *flags, prefix=ONE_NODE, **options)
        return bytes_in(re.findall(r"weights: (\S+ .iB)\)", expect_startup_failure(server, "too small"))[0])

    whole = counted("serve")
    assert counted("serve", "-dp", 2) == whole
    assert counted("up") == pytest.approx(whole / 2, abs=100)
    assert counted("up", "-dp", 2) == pytest.approx(whole / 2, abs=100)
    assert counted("up", env={"ESTAFET_SHARE_WEIGHTS": 0}) == whole


@pytest.mark.parametrize(
    ("command", "options", "reason"),
    [
        ("up", {"prefix": ["prlimit", f"--fsize={2**32}"]}, "ulimit -f"),
        ("serve", {"env": {"ESTAFET_WEIGHT_STORE": 1}}, "descriptor 1 is not"),
    ],
)
def test_without_the_store_a_process_packs_its_own_and_says_so(tiny_model, answer, command, options, reason):
    with Server(command, tiny_model, *SMALL, **options) as server:
        server.wait_for_log(f"Weights are not shared.*{reason}")
        assert not loads(server)
        assert reference(server, uncached_request()) == answer
