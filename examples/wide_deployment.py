"""Two hosts prefill and two decode, each with 8 of its side's 16 data-parallel ranks, behind a router.

The hosts are network namespaces, so it needs root. The model is a tiny random MiniMax-M3 in MXFP8, and the flags are
those of the same deployment on vLLM. `make example-wide` runs it.
"""

import argparse
import shlex
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from families.minimax import MINIMAX, write_mxfp8
from harness import Process, Server, serve
from harness.families import make_model
from harness.hosts import SWITCH_ADDRESS, Host, network_of
from harness.measuring import logs_only_on_failure, report
from harness.split import ROUTE, answer, failures, random_prompt, request_for, transferred, wait_until_idle
from make_tiny_checkpoint import write_tokenizer

RANKS = 16
REQUESTS = 64
MODEL_FLAGS = shlex.split("--block-size 128 --kv-cache-dtype fp8")
COMMON_FLAGS = MODEL_FLAGS + shlex.split(
    "-tp 1 --data-parallel-rpc-port 13345"
    " --enable-expert-parallel --all2all-backend allgather_reducescatter --trust-remote-code"
    " --attention-backend TRITON_ATTN --language-model-only --gpu-memory-utilization 0.85 --no-async-scheduling"
)


@dataclass(frozen=True)
class Scale:
    ranks: int = RANKS
    requests: int = REQUESTS
    # For every server, beside the others.
    flags: tuple[str, ...] = ()


FULL_SCALE = Scale()


@dataclass
class Deployment:
    scale: Scale
    router: Server
    prefill: Server
    decode: Server


def make_checkpoint(folder: Path) -> Path:
    """With an expert for each rank."""
    make_model(replace(MINIMAX, config=MINIMAX.config | {"num_local_experts": RANKS})).save_pretrained(folder / "saved")
    model = write_mxfp8(folder / "saved", folder / "minimax-m3-mxfp8")
    write_tokenizer(model, "published")
    return model


def side(model: Path, scale: Scale, role: str, first: Host, second: Host, *flags: str) -> tuple[Server, Process]:
    """A head and its headless host."""
    transfer = {
        "kv_connector": "MoRIIOConnector",
        "kv_role": role,
        "kv_port": "9711",
        "kv_connector_extra_config": {
            "proxy_ip": SWITCH_ADDRESS,
            "proxy_port": "10001",
            "proxy_ping_port": "36367",
            "http_port": "20005",
            "local_ping_port": "61555",
            "handshake_port": "6301",
            "notify_port": "61005",
        },
    }
    sizes = ["--data-parallel-size", scale.ranks, "--data-parallel-size-local", scale.ranks // 2]
    both = ["serve", model, *COMMON_FLAGS, *sizes, "--data-parallel-address", first.address, *scale.flags, *flags]
    only_head = ["--no-disable-nccl-for-dp-synchronization", "--kv-transfer-config", transfer]
    return (
        Server(*both, *only_head, host=first.address, port=20005, prefix=first.prefix),
        Process(*both, "--data-parallel-start-rank", scale.ranks // 2, "--headless", prefix=second.prefix),
    )


@contextmanager
def deploy(model: Path, scale: Scale = FULL_SCALE) -> Iterator[Deployment]:
    with network_of(4) as hosts, ExitStack() as stack:
        discovery = ["--discovery-address", f"{SWITCH_ADDRESS}:36367", "--split-threshold", 0]
        router = Server("router", *discovery, host=SWITCH_ADDRESS, port=10001, ready="listening")
        prefill, prefill_host = side(model, scale, "kv_producer", hosts[0], hosts[1], "--enforce-eager")
        decode, decode_host = side(model, scale, "kv_consumer", hosts[2], hosts[3])
        for process in (router, prefill, prefill_host, decode, decode_host):
            report(f"$ estafet {shlex.join(process.arguments)}")
            stack.callback(process.close)
            process.launch()
        for server in (router, prefill, decode):
            server.wait_ready()
        for server in (prefill, decode):
            router.wait_for_log(f"{server.url} is up")
        yield Deployment(scale, router, prefill, decode)


def check(deployment: Deployment, model: Path) -> None:
    """Concurrent requests reach every rank of each side, and each reply equals one process's."""
    scale = deployment.scale
    prompts = [random_prompt(140 + 3 * index, seed=index) for index in range(scale.requests)]
    bodies = [request_for(prompt, max_tokens=16) for prompt in prompts]
    with ThreadPoolExecutor(scale.requests) as pool:
        replies = list(pool.map(lambda body: answer(deployment.router.post_ok(ROUTE, body)), bodies))
    with serve(model, *MODEL_FLAGS, *scale.flags) as alone:
        assert replies == [answer(alone.post_ok(ROUTE, body)) for body in bodies]
    report(f"All {scale.requests} replies equal one process's, logprobs included")

    wait_until_idle(deployment.prefill, deployment.decode)
    for name, server in (("Prefill", deployment.prefill), ("Decode", deployment.decode)):
        counts = [int(server.metric("request_success_total", engine=str(rank))) for rank in range(scale.ranks)]
        report(f"{name} requests by rank: {counts}")
        assert all(counts)
    assert failures(deployment.decode) == 0
    assert transferred(deployment.decode) == sum(len(prompt) - 1 for prompt in prompts)
    report(f"{transferred(deployment.decode):.0f} prompt tokens moved from rank to rank")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, logs_only_on_failure():
        model = make_checkpoint(Path(folder))
        with deploy(model) as deployment:
            check(deployment, model)


if __name__ == "__main__":
    main()
