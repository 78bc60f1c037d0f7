"""A GGUF file serves as the checkpoint that it was converted from."""

import shutil

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from format_support import SMALL, decoded, prompt_logprobs
from harness import Server, expect_startup_failure, serve, start_all
from harness.gguf_files import convert, read_bfloat16_tensors, write_gguf
from make_tiny_checkpoint import make_checkpoint, write_safetensors

FLOAT32 = ["--dtype", "float32"]
CHAT = {"messages": [{"role": "user", "content": "Un café, 4567 sheep<|im_end|>"}]}
# Where a block has its float16 numbers. Any value of its other bytes is valid.
HALVES = {"Q8_0": [0], "Q4_0": [0], "Q4_1": [0, 2], "Q5_0": [0], "Q5_1": [0, 2], "Q4_K": [0, 2], "Q5_K": [0, 2]}
HALVES |= {"Q6_K": [208], "Q2_K": [80, 82], "Q3_K": [108], "IQ4_NL": [0], "IQ4_XS": [0], "MXFP4": []}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("original"), config_overrides=SMALL)


@pytest.fixture(scope="module")
def model(original, tmp_path_factory):
    return convert(original, tmp_path_factory.mktemp("gguf") / "tiny-Q8_0.gguf", Type.Q8_0)


@pytest.fixture(scope="module")
def expected_reply(model):
    with serve(model) as server:
        return reply_of(server)


def reply_of(server):
    return server.chat("Hello", max_tokens=6)["choices"][0]["message"]


def refused(model, *texts, flags=()):
    expect_startup_failure(serve(model, *flags), *texts)


def random_blocks(name, rows, columns, exponents=(-7, 2)):
    size, length = gguf.GGML_QUANT_SIZES[Type[name]]
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, 256, (rows * columns // size, length), np.uint8)
    for at in HALVES[name]:
        halves = rng.standard_normal((len(blocks), 1)) * 10 ** rng.uniform(*exponents, (len(blocks), 1))
        blocks[:, at : at + 2] = halves.astype(np.float16).view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] %= 252  # larger exponents overflow
    return blocks.reshape(rows, -1)


@pytest.mark.parametrize("name", HALVES)
def test_weights_decode_to_the_values_of_the_gguf_package(tmp_path, name):
    blocks = random_blocks(name, 24, 768)
    metadata = {"general.architecture": "llama", "llama.attention.key_length": 12}
    path = write_gguf(
        tmp_path / "a.gguf", metadata, dict.fromkeys(["output.weight", "blk.0.attn_k.weight"], (blocks, Type[name]))
    )
    expected = gguf.dequantize(blocks, Type[name])
    values, digest = decoded(path, "lm_head.weight", expected.shape)
    assert np.array_equal(values, [expected] * 2)

    halves_apart = expected.reshape(2, 6, 2, -1).swapaxes(1, 2).reshape(expected.shape)
    assert np.array_equal(
        decoded(path, "model.layers.0.self_attn.k_proj.weight", expected.shape)[0], [halves_apart] * 2
    )

    blocks[-1, -1] ^= 1
    write_gguf(path, metadata, {"output.weight": (blocks, Type[name])})
    assert decoded(path, "lm_head.weight", expected.shape)[1] != digest


@pytest.mark.parametrize(
    ("family", "variant", "kind", "tolerance"),
    [
        ("llama", "biases", Type.BF16, 0),
        ("llama", "wide-heads", Type.F32, 0),
        ("llama", "llama3", Type.BF16, 1e-3),
        ("llama", "linear", Type.F16, 1e-3),
        ("mistral", "window", Type.BF16, 0),
        ("qwen2", "yarn", Type.BF16, 0),
        ("qwen3", "tied", Type.BF16, 0),
    ],
)
def test_same_as_the_original(tmp_path, family, variant, kind, tolerance):
    make_checkpoint(tmp_path, family, variant=variant, config_overrides=SMALL)
    path = convert(tmp_path, tmp_path / "model.gguf", kind, metadata={"general.alignment": 256})
    with start_all(serve(tmp_path, *FLOAT32), serve(path, *FLOAT32)) as (before, after):
        assert after.post_ok("/tokenize", CHAT) == before.post_ok("/tokenize", CHAT)
        assert np.abs(prompt_logprobs(after) - prompt_logprobs(before)).max() <= tolerance


def test_a_mixture_of_types_acts_as_its_decoded_twin(tmp_path):
    """As in Q4_K_M, the parts of a fused matrix differ, and a width that 256 does not divide has small blocks."""
    types = {"embed_tokens": "Q6_K", "lm_head": "Q8_0", "v_proj": "Q6_K", "o_proj": "Q5_K", "down_proj": "Q5_0"}
    make_checkpoint(tmp_path, "qwen3", config_overrides=SMALL | {"hidden_size": 256, "head_dim": 64})
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, SMALL["num_hidden_layers"])
    twin, stored = read_bfloat16_tensors(tmp_path), {}
    for name, values in twin.items():
        if values.ndim == 2:
            kind = Type[types.get(name.split(".")[-2], "Q4_K")]
            blocks = random_blocks(kind.name, *values.shape, (-4.5, -4) if kind.name.endswith("K") else (-3.5, -3))
            stored[names.get_name(name, try_suffixes=[".weight"])] = (blocks, kind)
            twin[name] = gguf.dequantize(blocks, kind)
    path = convert(tmp_path, tmp_path / "model.gguf", tensors=stored)
    write_safetensors(tmp_path / "model.safetensors", twin, "float32")
    with start_all(serve(tmp_path, *FLOAT32), serve(path, *FLOAT32), serve(path)) as servers:
        expected, exact, rounded = map(prompt_logprobs, servers)
    assert np.abs(exact - expected).mean() < 1e-4
    assert np.abs(rounded - expected).mean() < 0.05 * expected.std()


def test_end_tokens_and_sampling_defaults_come_from_the_file(original, tmp_path):
    metadata = {"tokenizer.ggml.eot_token_id": 77, "general.sampling.top_k": 1}
    with serve(convert(original, tmp_path / "model.gguf", metadata=metadata)) as server:
        for token, reason in [(2, "stop"), (0, "stop"), (77, "stop"), (1, "length")]:
            reply = server.complete("a", max_tokens=2, logit_bias={token: 100})
            assert reply["choices"][0]["finish_reason"] == reason
        assert server.complete("a", temperature=2)["choices"] == server.complete("a")["choices"]


def test_a_message_of_gpt_oss_does_not_end_its_turn(original, tmp_path):
    tokens = gguf.GGUFReader(convert(original, tmp_path / "plain.gguf")).fields["tokenizer.ggml.tokens"].contents()
    metadata = {"tokenizer.ggml.tokens": ["<|end|>", "<|return|>", *tokens[2:]]}
    with serve(convert(original, tmp_path / "model.gguf", metadata=metadata)) as server:
        for token, reason in [(0, "length"), (1, "stop")]:
            assert server.complete("a", max_tokens=2, logit_bias={token: 100})["choices"][0]["finish_reason"] == reason


def test_a_folder_with_one_file_and_a_file_without_the_extension(model, original, expected_reply, tmp_path):
    both = shutil.copytree(original, tmp_path / "both")
    shutil.copy(model, both)
    blob = shutil.copy(model, tmp_path / "blob")
    with start_all(serve(model.parent), serve(both, "--load-format", "gguf"), serve(blob)) as servers:
        assert [reply_of(server) for server in servers] == [expected_reply] * 3


def test_an_unclear_choice_of_file(model, original, tmp_path):
    refused(original, "no GGUF file", flags=["--load-format", "gguf"])
    refused(model, "does not read GGUF", flags=["--load-format", "safetensors"])
    refused("mistyped.gguf", "mistyped.gguf", "No such file")
    for name in ("a.gguf", "b.gguf"):
        shutil.copy(model, tmp_path / name)
    refused(tmp_path, "a.gguf, b.gguf")


def test_another_tokenizer_stands_in_for_one_that_is_refused(original, expected_reply, tmp_path):
    path = convert(original, tmp_path / "model.gguf", Type.Q8_0, pre="viking")
    refused(path, "tokenizer.ggml.pre", "viking", "--tokenizer")
    with serve(path, "--tokenizer", original) as server:
        assert reply_of(server) == expected_reply


def test_up(model, expected_reply):
    with Server("up", model.parent, "--threads", 1, "--kv-cache-memory-bytes", "16M") as server:
        assert reply_of(server) == expected_reply


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("general.architecture", "rwkv7"),
        ("split.count", 3),
        ("llama.attention.causal", False),
        ("llama.rope.dimension_count", 8),
        ("llama.rope.scaling.type", "longrope"),
        ("llama.block_count", "two"),
        ("llama.embedding_length", None),
        ("tokenizer.ggml.model", "bert"),
        ("tokenizer.ggml.merges", None),
        ("tokenizer.ggml.tokens", [1, 2]),
        ("tokenizer.ggml.token_type", [1]),
        ("tokenizer.chat_template", 7),
    ],
)
def test_a_setting_is_refused_by_name(original, tmp_path, key, value):
    refused(convert(original, tmp_path / "model.gguf", metadata={key: value}), "model.gguf", key)


@pytest.mark.parametrize(
    ("name", "entry", "text"),
    [
        ("blk.1.ffn_up.weight", (np.zeros((160, 110), np.uint8), Type.IQ3_S), "IQ3_S"),
        ("blk.1.ffn_up.weight", (np.zeros((160, 32), np.float32), Type.F32), "[160, 32]"),
        ("blk.1.ffn_up.weight", None, "no tensor"),
        ("blk.1.attn_sinks.weight", (np.zeros(4, np.float32), Type.F32), "no place"),
        ("rope_freqs.weight", (np.ones(3, np.float32), Type.F32), "8 numbers"),
    ],
)
def test_a_tensor_is_refused_by_name(original, tmp_path, name, entry, text):
    refused(convert(original, tmp_path / "model.gguf", tensors={name: entry}), name, text)


def test_a_truncated_download(model, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(model.read_bytes()[:-100])
    refused(path, str(path), "truncated")
