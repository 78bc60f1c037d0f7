"""Ranks that do not fit, differ, never come or die."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from harness import Process, expect_startup_failure, free_port, serve, start_all, wait_until
from harness.measuring import NO_DRAFTS
from harness.split import ROUTE, answer, failures, instance, pair_of, random_prompt, request_for, wait_until_idle
from make_tiny_checkpoint import make_checkpoint
from router_support import Router, by_choice


def workers_of(process):
    return sorted(psutil.Process(process.pid).children(), key=lambda worker: int(worker.cmdline()[-1]))


def wait_until_gone(workers):
    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, workers)), "the workers to end")


def two_nodes():
    return ["-tp", 2, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]


def second_node(model, *flags):
    return Process("serve", model, *flags, *NO_DRAFTS, "--node-rank", 1, "--threads", 1)


@pytest.mark.parametrize(
    ("flags", "texts"),
    [
        (["-tp", 3], ["--tensor-parallel-size 3", "sizes that work are 1, 2, 4"]),
        (["-pp", 5], ["--pipeline-parallel-size 5", "sizes that work are 1, 2, 3, 4"]),
        (["-tp", 4, "--nnodes", 3], ["--nnodes 3", "sizes that work are 1, 2, 4"]),
        (["--nnodes", 2, "--node-rank", 2], ["--node-rank 2"]),
        (["-dp", 4, "-dpl", 2, "-dpr", 3, "--headless"], ["ranks 3 to 4"]),
        (["-dp", 64, "-tp", 32], ["2048 ranks"]),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(tiny_model, flags, texts):
    expect_startup_failure(serve(tiny_model, *flags), *texts)


def test_missing_ranks_are_named(tiny_model):
    flags = ["-dp", 4, "-dpl", 0, "-dpp", free_port(), "--distributed-timeout-seconds", 0.2]
    expect_startup_failure(serve(tiny_model, *flags), "ranks 0-3 did not join")
    expect_startup_failure(second_node(tiny_model, *two_nodes(), *flags[-2:]), "nothing answered at 127.0.0.1")


def test_ranks_on_a_host_share_its_memory(tiny_model):
    servers = [serve(tiny_model, "--kv-cache-memory-bytes", "8M", *flags) for flags in ([], ["-tp", 2], ["-dp", 2])]
    with start_all(*servers):
        whole, sharded, copied = (int(re.search(r"KV cache: (\d+) pages", server.log)[1]) for server in servers)
    assert (sharded, copied) == (whole, whole // 2)


def test_a_host_that_differs_is_refused_and_the_right_one_joins(tiny_model, reference, tmp_path):
    flags = two_nodes()
    head = serve(tiny_model, *flags)
    try:
        head.launch()
        expect_startup_failure(
            second_node(tiny_model, *flags, "--dtype", "float32", "--max-model-len", 99),
            "--dtype is float32, but bfloat16 on the head",
            "--max-model-len is 99, but not given on the head",
        )
        expect_startup_failure(second_node(make_checkpoint(tmp_path, seed=1), *flags), "other weights")
        with socket.create_connection(("127.0.0.1", flags[-1])) as stranger:
            stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        with second_node(tiny_model, *flags) as host:
            head.wait_ready()
            body = request_for(random_prompt(50, seed=0))
            assert answer(head.post_ok(ROUTE, body)) == answer(reference.post_ok(ROUTE, body))
            assert (head.terminate(), host.wait()) == (0, 0)
    finally:
        head.close()


def test_a_host_with_gpus_must_know_the_size_of_a_step(tiny_model):
    flags = [*two_nodes(), "--device", "cuda"]
    head = serve(tiny_model, *flags, "--max-num-batched-tokens", 77)
    try:
        head.launch()
        expect_startup_failure(second_node(tiny_model, *flags), "--max-num-batched-tokens is", "but 77 on the head")
    finally:
        head.close()


def test_workers_never_outlive_their_head(tiny_model):
    flags = two_nodes()
    with second_node(tiny_model, *flags) as host, serve(tiny_model, *flags) as head:
        workers = workers_of(head) + workers_of(host)
        assert len(workers) == 2
        head.kill()
        wait_until_gone(workers)
        assert host.wait() == 1


def test_a_dead_rank_fails_its_group_and_the_router_resumes_the_stream(tiny_model, reference):
    body = request_for(random_prompt(20, seed=0), max_tokens=30)
    with start_all(serve(tiny_model, "-tp", 2), serve(tiny_model)) as (doomed, spare), Router([], [doomed]) as router:
        workers = workers_of(doomed)
        workers[1].suspend()  # so that the request is under way when it dies
        with ThreadPoolExecutor(1) as pool:
            events = pool.submit(router.events, ROUTE, body)
            wait_until(lambda: doomed.metric("num_requests_running") == 1)
            router.post_ok("/instances", {"url": spare.url, "role": "decode"})
            workers[1].kill()
            assert by_choice(events.result()) == by_choice(reference.events(ROUTE, body))
        assert doomed.wait() == 1
        assert "The engine failed: rank 1 on 127.0.0.1" in doomed.log
        wait_until_gone(workers)


def test_decode_recomputes_when_a_prefill_rank_dies_with_the_kv(tiny_model, reference):
    with pair_of(instance(tiny_model, "kv_producer", "-tp", 2), instance(tiny_model, "kv_consumer", "-pp", 2)) as pair:
        body = request_for(random_prompt(100, seed=0))
        ticket = pair.ticket(body)
        workers_of(pair.prefill)[1].kill()
        assert answer(pair.redeem(body, ticket).json()) == answer(reference.post_ok(ROUTE, body))
        assert failures(pair.decode) == 1
        wait_until_idle(pair.decode)
