"""KV events, read as vLLM's consumers read them, and by our router."""

import msgpack
import pytest
import zmq

from harness import Server, serve, start_all, wait_until
from harness.process import DEADLINE, free_port
from harness.split import ROUTE, random_prompt, request_for


@pytest.fixture
def connect():
    def socket_of(kind, port):
        sockets.append(socket := context.socket(kind))
        socket.rcvtimeo = int(DEADLINE * 1000)
        socket.connect(f"tcp://127.0.0.1:{port}")
        return socket

    context, sockets = zmq.Context(), []
    yield socket_of
    context.destroy(linger=0)


def publishing(model, *flags, port=0, replay_port=0):
    config = {
        "enable_kv_cache_events": True,
        "endpoint": f"tcp://*:{port}",
        "replay_endpoint": f"tcp://*:{replay_port}",
        "topic": "kv@here",
    }
    small = ["--num-gpu-blocks-override", 10, "--max-model-len", 160]
    return serve(model, "--kv-events-config", config, *small, *flags, env={"VLLM_SERVER_DEV_MODE": 1})


def replay(dealer, first):
    dealer.send_multipart([b"", first.to_bytes(8, "big")])
    batches = []
    while (frames := dealer.recv_multipart())[-2] != b"\xff" * 8:
        batches.append(frames[1:])
    return batches


def test_events_tell_what_is_cached_and_can_be_replayed(tiny_model, connect):
    port, replay_port = free_port(), free_port()
    prompts = [random_prompt(150, seed=seed) for seed in (1, 2)]
    flags = ["--max-num-batched-tokens", 64, "--kv-offloading-size", 0.1]
    with publishing(tiny_model, *flags, port=port, replay_port=replay_port) as server:
        subscriber = connect(zmq.SUB, port)
        subscriber.subscribe("kv@")
        wait_until(lambda: server.post("/reset_prefix_cache") and subscriber.poll(20), "the subscription")
        for prompt in prompts:
            server.post_ok(ROUTE, request_for(prompt))

        heard, events = [], []

        def blocks(kind, medium):
            matching = [event for event in events if (event["type"], event.get("medium")) == (kind, medium)]
            return [block for event in matching for block in event["block_hashes"]]

        while len(blocks("BlockStored", "CPU")) < 18:
            heard.append(subscriber.recv_multipart())
            time, batch, rank = msgpack.unpackb(heard[-1][2])
            assert (heard[-1][0], type(time), rank) == (b"kv@here", float, 0)
            events += batch
        first = int.from_bytes(heard[0][1], "big")
        assert [int.from_bytes(frames[1], "big") for frames in heard] == list(range(first, first + len(heard)))
        assert replay(connect(zmq.DEALER, replay_port), first + 1) == heard[1:]

    assert events[0] == {"type": "AllBlocksCleared"}
    stored = [event for event in events if event["type"] == "BlockStored" and event["medium"] == "GPU"]
    assert [token for event in stored for token in event["token_ids"]] == prompts[0][:144] + prompts[1][:144]
    hashes = blocks("BlockStored", "GPU")
    assert [event["parent_block_hash"] for event in stored] == [None, hashes[3], hashes[7], None, *hashes[12::4]]
    assert {(event["block_size"], event["lora_id"], event["lora_name"]) for event in stored} == {(16, None, None)}
    assert set(blocks("BlockRemoved", "GPU")) == set(hashes[:9])
    assert set(blocks("BlockStored", "CPU")) == set(hashes)


def test_the_router_follows_what_instances_cache_without_it(tiny_model):
    servers = [publishing(tiny_model, "--enable-prompt-tokens-details") for _ in range(2)]
    bodies = [request_for(random_prompt(100, seed=1), cache_salt="salt"), request_for("one two three four " * 6)]
    arguments = [argument for server in servers for argument in ("--decode", server.url)]
    with start_all(*servers), Server("router", *arguments) as router:

        def wait_for_blocks(server, any_at_all):
            name = "estafet_router_instance_cached_blocks"
            wait_until(lambda: (router.metric(name, url=server.url) > 0) == any_at_all, "the router to hear")

        for body in bodies:
            for holder in servers:
                holder.post_ok(ROUTE, body | {"max_tokens": 1})
                wait_for_blocks(holder, True)
                for _ in range(2):
                    assert router.post_ok(ROUTE, body)["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
                holder.post("/reset_prefix_cache").raise_for_status()
                wait_for_blocks(holder, False)
