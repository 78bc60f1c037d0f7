"""LoRA adapters. tests/real/test_peft.py compares them with peft, and has more layouts."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import pytest
import zmq

from harness import expect_startup_failure, free_port, serve, start_all, wait_until
from harness.adapters import RUNTIME, answers_together, lora_flags, random_lora_tensors, write_adapter
from harness.gguf_files import convert, read_bfloat16_tensors
from harness.layouts import OVERLAP
from harness.mock_hub import MockHub
from harness.split import (
    ROUTE,
    Pair,
    answer,
    cached_tokens,
    instance,
    random_prompt,
    request_for,
    transferred,
    wait_until_idle,
)
from harness.tiers import offloading, serve_tiers, wait_until_stored
from make_tiny_checkpoint import write_safetensors

LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
PROMPT = random_prompt(50, seed="lora")
# Prompts recur under other adapters, so KV that was shared wrongly would show.
BODIES = [
    request_for(PROMPT[:length], model=model, max_tokens=24, **fields)
    for length, fields in ((50, {}), (19, {"temperature": 1, "seed": 3, "n": 2, "echo": True}))
    for model in ("a", "", "b", "c")
]
LAYER = "base_model.model.model.layers"


@pytest.fixture(scope="module")
def adapters(tiny_model, tmp_path_factory):
    def made(rank, seed, *targets, dtype="float32"):
        tensors = random_lora_tensors(tiny_model, rank, seed, *targets)
        return write_adapter(tmp_path_factory.mktemp("adapter"), tensors, dtype)

    return {
        "a": made(16, 1),
        "b": made(3, 2, ("q_proj", "v_proj"), dtype="bfloat16"),
        "c": made(8, 3, ("k_proj", "up_proj", "o_proj"), dtype="float16"),
    }


@pytest.fixture(scope="module")
def alone(tiny_model, adapters):
    """Its cache is always cold."""
    with serve(tiny_model, *lora_flags(adapters), "--no-enable-prefix-caching") as server:
        yield server


@pytest.fixture(scope="module")
def changing(tiny_model):
    flags = ["--enable-lora", "--served-model-name", "base", "--max-loras", 2, "--enable-prompt-tokens-details"]
    with serve(tiny_model, *flags, env=RUNTIME) as server:
        yield server


def one_by_one(server, bodies):
    return [answer(server.post_ok(ROUTE, body)) for body in bodies]


def load(server, name, path, **fields):
    return server.post(LOAD, {"lora_name": name, "lora_path": str(path), **fields})


def logprobs_of(server, model=""):
    reply = server.complete(PROMPT, model=model, max_tokens=0, echo=True, logprobs=0)
    return np.array(reply["choices"][0]["logprobs"]["token_logprobs"][1:])


def test_an_adapter_gives_what_its_merged_weights_give(tiny_model, tmp_path):
    """Also on a GGUF file, whose queries and keys are permuted, and with the gate and the up part as one module."""
    tensors = random_lora_tensors(tiny_model, 5)
    weights = read_bfloat16_tensors(tiny_model)
    for layer in range(4):
        mlp = f"{LAYER}.{layer}.mlp"
        tensors[f"{mlp}.up_proj.lora_A.weight"] = tensors[f"{mlp}.gate_proj.lora_A.weight"]
    for name, down in tensors.items():
        if ".lora_A." in name:
            scale = (1 if name.endswith("1.self_attn.q_proj.lora_A.weight") else 3) / 5**0.5
            matrix = name.removeprefix("base_model.model.").replace(".lora_A", "")
            weights[matrix] = weights[matrix] + np.float32(scale) * tensors[name.replace("lora_A", "lora_B")] @ down
    merged = shutil.copytree(tiny_model, tmp_path / "merged")
    write_safetensors(merged / "model.safetensors", weights, "float32")

    mlp = f"{LAYER}.2.mlp"
    ups = [tensors.pop(f"{mlp}.{part}_proj.lora_B.weight") for part in ("gate", "up")]
    downs = [tensors.pop(f"{mlp}.{part}_proj.lora_A.weight") for part in ("gate", "up")]
    tensors |= {f"{mlp}.gate_up_proj.lora_A.weight": downs[0], f"{mlp}.gate_up_proj.lora_B.weight": np.vstack(ups)}
    config = {"lora_alpha": 3, "use_rslora": True, "alpha_pattern": {r"1\.self_attn\.[qx]_proj": 1, "proj": 9}}
    flags = ["--dtype", "float32", *lora_flags({"a": write_adapter(tmp_path / "a", tensors, **config)})]
    bases = [serve(model, *flags) for model in (tiny_model, convert(tiny_model, tmp_path / "tiny.gguf"))]
    with start_all(serve(merged, "--dtype", "float32"), *bases) as (reference, *_):
        expected = logprobs_of(reference)
        for server in bases:
            assert np.abs(logprobs_of(server, "a") - expected).max() < 1e-3
            assert np.abs(logprobs_of(server) - expected).mean() > 0.1


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--max-num-batched-tokens", 13, "--threads", 2], {}),
        (["--max-loras", 1, "--num-gpu-blocks-override", 9, "--max-model-len", 100], OVERLAP),
        (["--max-loras", 2, "--speculative-config", {"method": "suffix", "num_speculative_tokens": 3}], {}),
        (["--max-loras", 2, "-tp", 2, "-pp", 2], {}),
        (["-dp", 2], OVERLAP),
    ],
    ids=["chunks", "turns and preemption", "drafts", "tensor and pipeline ranks", "replicas"],
)
def test_mixed_adapters_give_the_bits_of_each_alone(tiny_model, adapters, alone, reference, flags, env):
    expected = one_by_one(alone, BODIES)
    assert len({str(each) for each in expected}) == len(BODIES)
    assert expected[1] == answer(reference.post_ok(ROUTE, BODIES[1]))
    with serve(tiny_model, *lora_flags(adapters), *flags, env=env) as server:
        assert answers_together(server, BODIES) == expected
        assert answers_together(server, BODIES) == expected
        wait_until_idle(server)


@pytest.mark.parametrize("flags", [["-q", "int8"], ["--device", "cuda"]], ids=["quantised", "gpu"])
def test_other_arithmetic_is_close_and_agrees_with_itself(tiny_model, adapters, alone, flags):
    bodies = [request_for(PROMPT[:9], model=model, max_tokens=5) for model in ("a", "", "b", "c")]
    with serve(tiny_model, *lora_flags(adapters), *flags, "--max-loras", 2, "--no-enable-prefix-caching") as server:
        assert answers_together(server, bodies) == one_by_one(server, bodies)
        ours, exact = logprobs_of(server, "a"), logprobs_of(alone, "a")
        assert np.abs(ours - exact).mean() < np.abs(logprobs_of(alone) - exact).mean() / 4


def test_names_show_in_the_list_and_in_replies(tiny_model, adapters, alone):
    cards = alone.get("/v1/models").json()["data"]
    assert [(card["id"], card["root"], card["parent"]) for card in cards] == [
        (str(tiny_model), str(tiny_model), None),
        *((name, str(path), str(tiny_model)) for name, path in adapters.items()),
    ]
    messages = [{"role": "user", "content": "Hello"}]
    assert alone.chat(messages, model="b", max_tokens=2)["model"] == "b"
    assert alone.post_ok("/v1/messages", {"model": "c", "messages": messages, "max_tokens": 2})["model"] == "c"
    assert alone.post_ok("/tokenize", {"model": "a", "prompt": "Hello"})["count"] > 0
    assert alone.post(ROUTE, request_for(PROMPT, model="d")).status_code == 404
    assert [alone.post(route, {"lora_name": "a"}).status_code for route in (LOAD, UNLOAD)] == [404, 404]


def test_kv_follows_the_content_and_not_the_name(adapters, alone, changing):
    def cached(name, like, **fields):
        reply = changing.post_ok(ROUTE, request_for(PROMPT, model=name, **fields))
        assert answer(reply) == answer(alone.post_ok(ROUTE, request_for(PROMPT, model=like)))
        return cached_tokens(reply)

    assert load(changing, "x", adapters["a"]).text == "Success: LoRA adapter 'x' added successfully."
    load(changing, "y", adapters["a"]).raise_for_status()
    assert [cached("base", ""), cached("x", "a"), cached("y", "a"), cached("y", "a", cache_salt="s")] == [0, 0, 48, 0]
    assert "already been loaded" in load(changing, "x", adapters["b"]).text
    load(changing, "x", adapters["b"], load_inplace=True).raise_for_status()
    assert cached("x", "b") == 0
    assert load(changing, "x", adapters["a"] / "absent", load_inplace=True).status_code == 404
    assert cached("x", "b") == 48


def test_a_stream_keeps_its_adapter_and_cannot_resume_on_another(adapters, alone, changing):
    def digest():
        card = changing.get("/health", headers={"Accept": "application/vnd.estafet.model+json"}).json()
        return {"X-Estafet-Adapter": card["adapters"]["z"]}

    load(changing, "z", adapters["a"]).raise_for_status()
    first = digest()
    body = request_for(PROMPT, model="z", max_tokens=1000, logprobs=None)
    with changing.stream(ROUTE, body, headers=first) as events:
        tokens = next(events)["choices"][0]["token_ids"]
        load(changing, "z", adapters["c"], load_inplace=True).raise_for_status()
        short = body | {"max_tokens": 1}
        assert [changing.post(ROUTE, short, headers=each).status_code for each in (first, digest())] == [503, 200]
        assert changing.post(UNLOAD, {"lora_name": "z"}).text == "Success: LoRA adapter 'z' removed successfully."
        assert [changing.post(ROUTE, short, headers=each).status_code for each in (first, {})] == [503, 404]
        tokens += [token for event in events for token in event["choices"][0]["token_ids"]]
    assert tokens == alone.post_ok(ROUTE, body | {"model": "a"})["choices"][0]["token_ids"]
    assert changing.post(UNLOAD, {"lora_name": "z"}).status_code == 404


def test_the_disk_tier_and_events_follow_the_content(tiny_model, adapters, alone, tmp_path):
    port = free_port()
    events = {"enable_kv_cache_events": True, "endpoint": "tcp://*:0", "replay_endpoint": f"tcp://*:{port}"}
    config = offloading(tmp_path)
    with serve_tiers(tiny_model, config, *lora_flags(adapters), "--kv-events-config", events) as server:
        server.post_ok(ROUTE, BODIES[0])
        wait_until_stored(server)
        with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
            dealer.connect(f"tcp://127.0.0.1:{port}")
            dealer.send_multipart([b"", bytes(8)])
            stored = wait_until(
                lambda: [each for each in msgpack.unpackb(dealer.recv_multipart()[-1])[1] if each.get("token_ids")]
            )
        assert (stored[0]["lora_name"], stored[0]["lora_id"]) == ("a", 1)
    with serve_tiers(tiny_model, config, *lora_flags({"a": adapters["b"], "b": adapters["a"]})) as server:
        replies = [server.post_ok(ROUTE, BODIES[index]) for index in range(3)]
    assert [cached_tokens(reply) for reply in replies] == [0, 0, 48]
    assert [answer(reply) for reply in replies] == one_by_one(alone, BODIES[2::-1])


def test_decode_uses_kv_only_of_the_same_content(tiny_model, adapters, alone):
    prefill = instance(tiny_model, "kv_producer", *lora_flags(adapters))
    decode = instance(tiny_model, "kv_consumer", *lora_flags({"a": adapters["a"], "b": adapters["c"]}))
    with start_all(prefill, decode):
        assert answer(Pair(prefill, decode).complete(BODIES[0])) == answer(alone.post_ok(ROUTE, BODIES[0]))
        assert transferred(decode) == 49
        assert answer(Pair(prefill, decode).complete(BODIES[2])) == answer(alone.post_ok(ROUTE, BODIES[3]))
        assert transferred(decode) == 49
        assert "or adapter" in decode.log
        wait_until_idle(prefill, decode)


def test_an_adapter_waits_for_its_turn_and_the_base_model_does_not(tiny_model, adapters):
    def shows(running, waiting):
        labels = {"max_lora": "1", "running_lora_adapters": running, "waiting_lora_adapters": waiting}
        return server.metric("lora_requests_info", **labels) > 0

    endless = request_for([11], model="a", max_tokens=4000, n=64, logprobs=None)
    with serve(tiny_model, *lora_flags(adapters), "--max-loras", 1) as server, ThreadPoolExecutor(1) as pool:
        with server.stream(ROUTE, endless) as events:
            next(events)
            waiting = pool.submit(server.post_ok, ROUTE, BODIES[2])
            wait_until(lambda: shows("a", "b"))
            server.complete([12], max_tokens=1)
            assert not waiting.done()
        assert waiting.result()["model"] == "b"
        assert (shows("", ""), shows("a", "b")) == (True, False)


def pair_on(module, rank=4, inputs=64, outputs=64, value=1.0):
    sides = {"A": (rank, inputs), "B": (outputs, rank)}
    return {f"{module}.lora_{matrix}.weight": np.full(shape, value, np.float32) for matrix, shape in sides.items()}


QUERIES = pair_on(f"{LAYER}.0.self_attn.q_proj")
TOWER = "base_model.model.model.vision_tower.encoder.layers.0.self_attn.q_proj"


def test_what_does_not_fit_is_refused_by_name(changing, tmp_path):
    for tensors, config, text in [
        (QUERIES, {"use_dora": True}, "use_dora is true"),
        (QUERIES, {"use_tomorrows_variant": True}, "use_tomorrows_variant"),
        (QUERIES, {"modules_to_save": ["lm_head"]}, "modules_to_save"),
        (QUERIES, {"bias": "all"}, 'bias is \\"all'),
        (QUERIES, {"peft_type": "IA3"}, "peft_type"),
        (QUERIES, {"init_lora_weights": "pissa_niter_4"}, "init_lora_weights"),
        (QUERIES, {"alora_invocation_tokens": [5]}, "alora_invocation_tokens"),
        (QUERIES, {"r": 8}, "the rank 8"),
        (QUERIES, {"rank_pattern": {"(": 4}}, "not a regular expression"),
        (QUERIES, {"lora_alpha": "16"}, "lora_alpha"),
        (dict([next(iter(QUERIES.items()))]), {}, "lacks lora_B of model.layers.0.self_attn.q_proj"),
        (QUERIES | {"base_model.model.model.embed_tokens.lora_embedding_A": np.ones((4, 512))}, {}, "embed_tokens"),
        (pair_on("base_model.model.lm_head", outputs=512), {}, "it changes lm_head"),
        (QUERIES | pair_on(TOWER), {}, "it changes model.vision_tower"),
        (pair_on(f"{LAYER}.4.self_attn.q_proj"), {}, "model.layers.4.self_attn.q_proj, and the model has no such"),
        (pair_on(f"{LAYER}.0.self_attn.k_proj"), {}, "64 outputs, and the model's has 64 and 32"),
        (pair_on(f"{LAYER}.0.self_attn.q_proj", rank=17), {}, "--max-lora-rank 16"),
        (pair_on(f"{LAYER}.0.self_attn.q_proj", value=np.nan), {}, "not finite"),
    ]:
        response = load(changing, "bad", write_adapter(tmp_path, tensors, **config))
        assert (response.status_code, text in response.text) == (400, True), (text, response.text)

    weights = write_adapter(tmp_path, QUERIES) / "adapter_model.safetensors"
    assert "base model's name" in load(changing, "base", tmp_path).text
    assert "is a file" in load(changing, "bad", weights).text
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "adapter_model.safetensors" in load(changing, "bad", tmp_path).json()["error"]["message"]
    weights.rename(tmp_path / "adapter_model.bin")
    assert "a pickle" in load(changing, "bad", tmp_path).text
    assert [changing.post(LOAD, body).status_code for body in ({"lora_name": "bad"}, [], None)] == [400] * 3
    assert "bad" not in [card["id"] for card in changing.get("/v1/models").json()["data"]]
    load(changing, "untrained tower", write_adapter(tmp_path, QUERIES | pair_on(TOWER, value=0))).raise_for_status()


def test_an_adapter_that_overflows_harms_no_other_request(changing, reference, tmp_path):
    load(
        changing, "huge", write_adapter(tmp_path, pair_on(f"{LAYER}.0.self_attn.q_proj", value=1e30))
    ).raise_for_status()
    body = request_for(random_prompt(40))
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda name: changing.post(ROUTE, body | {"model": name}), ["huge", "base"] * 2))
    assert [answer(reply.json()) for reply in replies[1::2]] == [answer(reference.post_ok(ROUTE, body))] * 2


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--lora-modules", "a={a}"], "--lora-modules needs --enable-lora"),
        (["--enable-lora", "--lora-modules", "{a}"], "takes NAME=PATH"),
        (["--enable-lora", "--lora-modules", "a={a}", "a={b}"], "the name 'a' twice"),
        (["--enable-lora", "--lora-modules", "a={a}", "--max-lora-rank", "8"], "the adapter 'a': its model.layers.0"),
    ],
)
def test_start_up_names_the_cause(tiny_model, adapters, flags, text):
    expect_startup_failure(serve(tiny_model, *(flag.format(**adapters) for flag in flags)), text)


def test_an_adapter_comes_from_the_hub_and_then_from_its_cache(tiny_model, adapters, alone, tmp_path):
    hub = MockHub({path.name: path.read_bytes() for path in adapters["a"].iterdir()})
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "no_proxy": "127.0.0.1", "HF_HUB_CACHE": None}
    module = json.dumps({"name": "a", "path": hub.repository, "base_model_name": "second"})
    flags = ["--enable-lora", "--lora-modules", module, "--served-model-name", "first", "second"]
    try:
        for offline in (None, 1):
            with serve(tiny_model, *flags, env=env | {"HF_HUB_OFFLINE": offline}) as server:
                assert one_by_one(server, BODIES[:1]) == one_by_one(alone, BODIES[:1])
                card = server.get("/v1/models").json()["data"][-1]
                assert (card["root"], card["parent"]) == (hub.repository, "second")
    finally:
        hub.close()
    assert len(hub.downloads("adapter_model.safetensors")) == 1
