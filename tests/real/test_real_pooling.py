"""Published embedders, a reranker and their tokenizers, against sentence-transformers and `tokenizers`."""

import json

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose, assert_array_equal
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Normalize, Transformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer.modules import LayerNorm, Pooling
from tokenizers import Tokenizer

from harness import ROOT, serve
from harness.pooling import SCORE_TEMPLATE, embed, make_pooling_checkpoint, score, texts_of
from harness.tokenizer_probe import assert_same_as_library, generated_texts

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
QUERY = "How does a stream outlive a worker that dies?"
LINES = (ROOT / "tests/real/perplexity_text.txt").read_text().splitlines()
PARAGRAPHS = ["\n".join(LINES[start : start + 4]) for start in range(0, len(LINES), 4)]
TEXTS = ["", "Ünïcode: 你好, ﬁne — isn't it? [SEP] 😀", *PARAGRAPHS[:40:5], " ".join(PARAGRAPHS[:12])]
CUT = {"truncate_prompt_tokens": -1}
FLOAT32 = ["--dtype", "float32"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("model", [MINILM, slow("intfloat/e5-small-v2")])
def test_an_embedder(model):
    expected = SentenceTransformer(model, device="cpu").encode(TEXTS, batch_size=1)
    with serve(model, *FLOAT32) as server:
        vectors = embed(server, TEXTS, **CUT)
        print("largest difference in float32:", np.abs(vectors - expected).max())
        assert_allclose(vectors, expected, atol=5e-6)
        assert_array_equal(embed(server, TEXTS[3], **CUT), vectors[3:4])
        assert server.post("/v1/embeddings", {"input": TEXTS}).status_code == 400


def test_the_cross_encoder():
    model = "cross-encoder/ms-marco-MiniLM-L6-v2"
    expected = CrossEncoder(model, device="cpu").predict([(QUERY, text) for text in TEXTS[1:]], batch_size=1)
    with serve(model, *FLOAT32) as server:
        scores = score(server, QUERY, TEXTS[1:], **CUT)
        print("largest difference in float32:", np.abs(scores - expected).max())
        assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "texts", "least"),
    [
        (["--dtype", "bfloat16"], TEXTS, 0.9999),
        (["-q", "int8"], TEXTS, 0.999),
        (["--device", "cuda"], TEXTS[:3], 0.9999),
    ],
    ids=["bfloat16", "int8", "gpu"],
)
def test_other_precisions(flags, texts, least):
    expected = SentenceTransformer(MINILM, device="cpu").encode(texts)
    with serve(MINILM, *flags) as server:
        vectors = embed(server, texts, **CUT)
        cosine = (vectors * expected).sum(1).min()
        print("least cosine:", cosine)
        assert cosine > least
        assert_array_equal(embed(server, texts[1]), vectors[1:2])


def test_modules_as_sentence_transformers_saves_them(tmp_path):
    make_pooling_checkpoint(tmp_path / "body", "modernbert", norm_bias=True, mlp_bias=True, attention_bias=True)
    torch.manual_seed(0)
    head = [Dense(48, 40), LayerNorm(40), Dense(40, 20, bias=False, activation_function=torch.nn.GELU()), Normalize()]
    body = Transformer(str(tmp_path / "body"), max_seq_length=50)
    model = SentenceTransformer(modules=[body, Pooling(48, "mean"), *head], device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    texts = texts_of(3, 12, 90)
    with serve(tmp_path / "saved", *FLOAT32) as server:
        assert_allclose(embed(server, texts, **CUT), model.encode(texts), atol=1e-5)


def test_a_decoder_as_sentence_transformers_saves_a_reranker(tmp_path):
    folder = tmp_path / "body"
    make_pooling_checkpoint(folder, "qwen3", "AutoModelForCausalLM", tie_word_embeddings=True)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config |= {"chat_template": SCORE_TEMPLATE, "pad_token": "<|endoftext|>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    body = Transformer(str(folder), transformer_task="text-generation")
    model = CrossEncoder(modules=[body, LogitScore(true_token_id=70, false_token_id=80)], device="cpu")
    model.save(str(tmp_path / "saved"), create_model_card=False)
    texts = texts_of(3, 12)
    with serve(tmp_path / "saved", *FLOAT32) as server:
        assert_allclose(score(server, QUERY, texts), model.predict([(QUERY, text) for text in texts]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("device", [FLOAT32, ["--device", "cuda"]], ids=["cpu", "gpu"])
@pytest.mark.parametrize("family", ["gemma3", "qwen3_next", "gpt2"])
def test_decoders_with_windows_states_and_positions(tmp_path, family, device):
    from harness.families import family_named, make_model

    model = make_model(family_named(family))
    model.save_pretrained(tmp_path)
    inputs = [np.random.default_rng(length).integers(3, 500, length).tolist() for length in (5, 150, 17, 1)]
    with torch.no_grad():
        expected = np.stack([model.base_model(torch.tensor([ids])).last_hidden_state[0, -1] for ids in inputs])
    flags = ["--runner", "pooling", "--skip-tokenizer-init", "--max-num-batched-tokens", 64]
    with serve(tmp_path, *flags, *device) as server:
        vectors = embed(server, inputs, use_activation=False)
        assert np.abs(vectors - expected).mean() < (2e-5 if device is FLOAT32 else 0.06)
        assert_array_equal(embed(server, inputs[2], use_activation=False), vectors[2:3])


TOKENIZERS = [
    MINILM,
    "FacebookAI/xlm-roberta-base",
    slow("google-bert/bert-base-cased"),
    slow("FacebookAI/roberta-base"),
    slow("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
]


def check_tokenizer(model, folder, texts):
    """Estafet never pads, and truncates only on request, whatever the file says."""
    library = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
    library.no_padding()
    library.no_truncation()
    library.save(str(folder / "tokenizer.json"))
    assert_same_as_library(folder / "tokenizer.json", texts)


@pytest.mark.parametrize("model", TOKENIZERS)
def test_a_tokenizer(model, tmp_path):
    runs = [letter * count for letter in "0a.-!" for count in range(2, 24)]
    check_tokenizer(model, tmp_path, [*PARAGRAPHS, *runs, *generated_texts(1, 2000, ["[SEP]", "</s>", "<mask>"])])


@pytest.mark.slow
@pytest.mark.parametrize("model", TOKENIZERS[:2])
def test_every_character(model, tmp_path):
    points = [*range(0xD800), *range(0xE000, 0x32000), *range(0xE0000, 0xE0200)]
    texts = [" ".join(f"a{chr(point)}b" for point in points[at : at + 64]) for at in range(0, len(points), 64)]
    check_tokenizer(model, tmp_path, texts)
