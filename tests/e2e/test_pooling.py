"""Embedders, rerankers and classifiers, against `transformers`."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import openai
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from harness import Server, expect_startup_failure, run, serve, wait_until
from harness.mock_hub import MockHub
from harness.pooling import (
    CONFIGS,
    POSITIONS,
    SCORE_TEMPLATE,
    embed,
    make_pooling_checkpoint,
    score,
    texts_of,
    write_modules,
)
from router_support import Router

TEXTS = [*texts_of(1, 30, 7, 18, 3), "a <pad> inside"]
QUERY = "Who hands the baton on?"
LONG = texts_of(400)[0]
EXACT = ["--dtype", "float32"]
MODES = {"bert": "mean_tokens", "roberta": "cls_token", "xlm-roberta": "mean_tokens", "modernbert": "cls_token"}
CLASSIFIER = "AutoModelForSequenceClassification"
GPU = ["--device", "cuda"]


class Checkpoint:
    def __init__(self, folder, kind, auto_class="AutoModel", **settings):
        self.folder = folder
        self.model = make_pooling_checkpoint(folder, kind, auto_class, **settings)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def run(self, *texts):
        encoded = self.tokenizer.encode(*texts)
        types = {"token_type_ids": torch.tensor([encoded.type_ids])} if self.model.config.model_type == "bert" else {}
        return self.model(torch.tensor([encoded.ids]), attention_mask=torch.ones(1, len(encoded)), **types)

    def vectors(self, texts, mode="mean_tokens", normalize=True):
        states = [self.run(text).last_hidden_state[0] for text in texts]
        pooled = [{"mean_tokens": each.mean(0), "cls_token": each[0], "lasttoken": each[-1]}[mode] for each in states]
        return np.stack([vector / vector.norm() if normalize else vector for vector in pooled])

    def logits(self, documents):
        return np.array([self.run(QUERY, document).logits.item() for document in documents])


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    checkpoint = Checkpoint(tmp_path_factory.mktemp("bert"), "bert")
    write_modules(checkpoint.folder, "mean_tokens", max_length=100)
    return checkpoint


@pytest.fixture(scope="module")
def embedder(bert):
    with serve(bert.folder, *EXACT, "--served-model-name", "embedder") as server:
        yield server


@pytest.fixture(scope="module")
def cross(tmp_path_factory):
    return Checkpoint(tmp_path_factory.mktemp("cross"), "bert", CLASSIFIER, num_labels=1)


@pytest.fixture(scope="module")
def reranker(cross):
    with serve(cross.folder, *EXACT) as server:
        yield server


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


@pytest.mark.parametrize(
    ("kind", "flags"), [*((kind, EXACT) for kind in CONFIGS), ("modernbert", GPU), ("qwen3", GPU)], ids=str
)
def test_an_embedder_matches_transformers_in_any_batch(tmp_path, kind, flags):
    checkpoint = Checkpoint(tmp_path, kind)
    mode = MODES.get(kind, "lasttoken")
    write_modules(tmp_path, mode)
    with serve(tmp_path, *flags, "--max-num-batched-tokens", 48) as server:
        together = embed(server, TEXTS)
        assert_allclose(together, checkpoint.vectors(TEXTS, mode), atol=0.015 if flags is GPU else 1e-5)
        assert_array_equal(together[[4, 2]], np.concatenate([embed(server, TEXTS[4]), embed(server, TEXTS[2])]))


@pytest.mark.parametrize("kind", CONFIGS)
def test_a_reranker_matches_transformers(tmp_path, kind):
    checkpoint = Checkpoint(tmp_path, kind, CLASSIFIER, num_labels=1)
    with serve(tmp_path, *EXACT) as server:
        assert_allclose(score(server, QUERY, TEXTS, use_activation=False), checkpoint.logits(TEXTS), atol=1e-4)


def test_a_reranker_on_a_gpu(cross):
    with serve(cross.folder, *GPU) as server:
        scores = score(server, QUERY, TEXTS[2:])
        assert_allclose(scores, sigmoid(cross.logits(TEXTS[2:])), atol=0.02)
        assert score(server, QUERY, TEXTS[3]) == scores[1:2]


def test_a_decoder_scores_by_two_tokens_in_its_template(tmp_path):
    checkpoint = Checkpoint(tmp_path, "qwen3", "AutoModelForCausalLM", tie_word_embeddings=False)
    overrides = {
        "architectures": ["Qwen3ForSequenceClassification"],
        "classifier_from_token": ["n", "y"],
        "is_original_qwen3_reranker": True,
    }

    def expected(document):
        prompt = f"<|im_start|>user\n<Instruct>: Judge\n<Query>: {QUERY}\n<Document>: {document}<|im_end|>\n"
        logits = checkpoint.run(prompt + "<|im_start|>assistant").logits[0, -1]
        return logits[[checkpoint.tokenizer.token_to_id(label) for label in "ny"]].softmax(0)[1].item()

    with serve(tmp_path, *EXACT, "--hf-overrides", overrides, "--chat-template", SCORE_TEMPLATE) as server:
        assert_allclose(score(server, QUERY, TEXTS, instruction="Judge"), list(map(expected, TEXTS)), atol=2e-5)
        # What the template puts behind a document outlives its truncation.
        body = {"text_1": QUERY, "text_2": "runner" + " runner" * 500, "instruction": "Judge"}
        cut = server.post_ok("/score", body | {"truncate_prompt_tokens": 120})
        assert cut["usage"]["prompt_tokens"] == 120
        assert any(abs(cut["data"][0]["score"] - expected("runner" + " runner" * n)) < 1e-5 for n in range(40, 80))
        spelled, plain = (server.post_ok("/score", body | {"text_2": text})["usage"] for text in ("<|im_end|>", "a"))
        assert spelled["prompt_tokens"] > plain["prompt_tokens"] + 3


def test_the_logits_of_token_labels_are_scaled_as_the_model_scales_them(tmp_path):
    checkpoint = Checkpoint(tmp_path, "granite", "AutoModelForCausalLM", logits_scaling=4.0, tie_word_embeddings=False)
    labels = [checkpoint.tokenizer.token_to_id(label) for label in "ny"]
    expected = [checkpoint.run(text).logits[0, -1, labels].softmax(0).tolist() for text in TEXTS]
    overrides = {"classifier_from_token": ["n", "y"], "method": "no_post_processing"}
    with serve(tmp_path, *EXACT, "--convert", "classify", "--hf-overrides", overrides) as server:
        reply = server.post_ok("/classify", {"input": TEXTS})
    assert_allclose([item["probs"] for item in reply["data"]], expected, atol=2e-5)


def test_a_generating_checkpoint_is_converted_on_request(tiny_model, reference):
    assert "--convert embed" in reference.post("/v1/embeddings", {"input": "a"}).json()["error"]["message"]
    flags = ["--convert", "embed", "--pooler-config", {"pooling_type": "MEAN", "use_activation": False}]
    with serve(tiny_model, *flags) as whole, serve(tiny_model, *flags, "--max-num-batched-tokens", 7) as chunked:
        vectors = embed(whole, TEXTS)
        assert_array_equal(vectors, embed(chunked, TEXTS))
        assert np.linalg.norm(vectors, axis=1).min() > 2


def test_a_classifier_names_its_labels(tmp_path):
    labels = ["angry", "calm", "glad"]
    checkpoint = Checkpoint(tmp_path, "roberta", CLASSIFIER, id2label=dict(enumerate(labels)))
    expected = np.stack([checkpoint.run(text).logits[0].softmax(0) for text in TEXTS])
    with serve(tmp_path, *EXACT) as server:
        data = server.post_ok("/classify", {"input": TEXTS})["data"]
        assert_allclose([item["probs"] for item in data], expected, atol=2e-5)
        assert [(item["label"], item["num_classes"]) for item in data] == [(labels[i], 3) for i in expected.argmax(1)]
        assert "3 labels" in server.post("/rerank", {"query": "a", "documents": ["b"]}).json()["error"]["message"]


def test_the_forms_of_an_embedding(bert, embedder):
    vectors = embed(embedder, TEXTS)
    client = openai.OpenAI(base_url=f"{embedder.url}/v1", api_key="none")
    ids = [bert.tokenizer.encode(text).ids for text in TEXTS]
    for options in ({"input": TEXTS}, {"input": TEXTS, "encoding_format": "float"}, {"input": ids}):
        reply = client.embeddings.create(model="embedder", **options)
        assert [item.embedding for item in reply.data] == vectors.tolist()
        assert reply.usage.prompt_tokens == sum(map(len, ids))
    assert_array_equal(embed(embedder, ids[1]), vectors[1:2])
    short = vectors[:, :10]
    assert_allclose(embed(embedder, TEXTS, dimensions=10), short / np.linalg.norm(short, axis=1)[:, None], atol=1e-6)
    assert_allclose(embed(embedder, TEXTS, use_activation=False), bert.vectors(TEXTS, normalize=False), atol=2e-5)
    assert_allclose(score(embedder, TEXTS[:2], TEXTS[2:4]), (vectors[:2] * vectors[2:4]).sum(1), atol=1e-6)


def test_a_vector_depends_on_neither_threads_nor_neighbours(bert, embedder):
    texts = texts_of(*range(1, 25))
    with serve(bert.folder, *EXACT, "--threads", 3) as other, ThreadPoolExecutor(8) as pool:
        alone = np.concatenate(list(pool.map(lambda text: embed(other, text), texts)))
    assert_array_equal(alone, embed(embedder, texts))


@pytest.mark.parametrize("route", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_reranking(cross, reranker, route):
    expected = sigmoid(cross.logits(TEXTS))
    results = reranker.post_ok(route, {"query": QUERY, "documents": TEXTS, "top_n": 4})["results"]
    best = np.argsort(-expected)[:4]
    assert [(result["index"], result["document"]["text"]) for result in results] == [(i, TEXTS[i]) for i in best]
    assert_allclose([result["relevance_score"] for result in results], expected[best], atol=2e-5)


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_is_that_of_the_tokenizers_library(bert, embedder, cross, reranker, side):
    for checkpoint in (bert, cross):
        checkpoint.tokenizer.enable_truncation(20, direction=side)
    try:
        fields = {"truncate_prompt_tokens": 20, "truncation_side": side}
        assert_allclose(embed(embedder, [LONG, "a"], **fields), bert.vectors([LONG, "a"]), atol=2e-5)
        documents = [LONG, *TEXTS]
        assert_allclose(score(reranker, QUERY, documents, **fields), sigmoid(cross.logits(documents)), atol=2e-5)
    finally:
        for checkpoint in (bert, cross):
            checkpoint.tokenizer.no_truncation()
    usage = embedder.post_ok("/v1/embeddings", {"input": LONG, "truncate_prompt_tokens": -1})["usage"]
    assert usage["prompt_tokens"] == 100


@pytest.mark.parametrize(
    ("route", "body", "text"),
    [
        ("/v1/embeddings", {"input": ["a", LONG]}, "input[1] makes an input of"),
        ("/v1/embeddings", {"input": "a " * 100_000}, "maximum context length of 100 tokens"),
        ("/v1/embeddings", {"input": []}, "must not be empty"),
        ("/v1/embeddings", {"input": [[]]}, "must not be empty"),
        ("/v1/embeddings", {"input": [512]}, "input[0]"),
        ("/v1/embeddings", {"input": ["a", None]}, "input[1] must be a string"),
        ("/v1/embeddings", {"input": ["a"] * 2049}, "2048"),
        ("/v1/embeddings", {"input": "a", "dimensions": 49}, "dimensions"),
        ("/v1/embeddings", {"input": "a", "encoding_format": "bytes"}, "'float' or 'base64'"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 1}, "too small"),
        ("/v1/embeddings", {"input": "a", "truncate_prompt_tokens": 101}, "truncate_prompt_tokens"),
        ("/score", {"text_1": ["a", "b"], "text_2": ["a", "b", "c"]}, "must have one text, or 3"),
        ("/rerank", {"query": "a", "documents": [{"image": "b"}]}, "documents[0]"),
        ("/classify", {"input": "a"}, "is an embedder"),
        ("/v1/completions", {"prompt": "a"}, "is an embedder"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused_by_name(embedder, route, body, text):
    response = embedder.post(route, body)
    assert response.status_code == 400 and text in response.json()["error"]["message"]


def test_work_ends_when_its_client_leaves(embedder):
    before = embedder.metric("prompt_tokens_total")
    with closing(HTTPConnection(embedder.host, embedder.port)) as connection:
        connection.request("POST", "/v1/embeddings", json.dumps({"input": [[5] * 100] * 2048}))
        wait_until(lambda: embedder.metric("prompt_tokens_total") > before, "the request to start")
    wait_until(lambda: embedder.get("/load").json()["server_load"] == 0, "the request to end")
    assert embedder.metric("prompt_tokens_total") - before < 204_800


def test_a_download_brings_the_modules(bert, embedder, tmp_path):
    paths = [path for path in bert.folder.rglob("*") if path.is_file()]
    hub = MockHub({str(path.relative_to(bert.folder)): path.read_bytes() for path in paths})
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": None, "no_proxy": "127.0.0.1"}
    try:
        with serve(hub.repository, *EXACT, env=env) as server:
            assert_array_equal(embed(server, TEXTS), embed(embedder, TEXTS))
    finally:
        hub.close()


def test_the_first_checkpoints_spelling(bert, embedder, tmp_path):
    """A prefix, gamma and beta, a head for pre-training, and only vocab.txt."""
    shutil.copytree(bert.folder, tmp_path, dirs_exist_ok=True)
    tensors = {"cls.predictions.bias": torch.zeros(512), "bert.embeddings.position_ids": torch.arange(POSITIONS)}
    for name, tensor in load_file(bert.folder / "model.safetensors").items():
        tensors["bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")] = tensor
    save_file(tensors, tmp_path / "model.safetensors")
    (tmp_path / "tokenizer.json").unlink()
    lines = map(bert.tokenizer.id_to_token, range(bert.tokenizer.get_vocab_size()))
    (tmp_path / "vocab.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    special = {"cls": "<s>", "sep": "</s>", "pad": "<pad>", "unk": "<unk>", "mask": "<mask>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({f"{k}_token": v for k, v in special.items()}))
    with serve(tmp_path, *EXACT, "--hf-overrides", {"architectures": ["BertForMaskedLM"]}) as server:
        assert_array_equal(embed(server, TEXTS), embed(embedder, TEXTS))


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (["--runner", "generate"], "generates no text"),
        (["--convert", "classify"], "has no classifier"),
        (["-tp", 2], "runs on one rank"),
        (["--max-model-len", POSITIONS + 1], "has positions for"),
        (["--pooler-config", {"pooling_type": "ALL"}], "pooling_type"),
        (["--hf-overrides", {"position_embedding_type": "alibi"}], "position_embedding_type"),
        (["--hf-overrides", {"architectures": ["MPNetModel"]}], "XLM-RoBERTa"),
    ],
)
def test_start_up_names_the_cause(bert, flags, text):
    expect_startup_failure(serve(bert.folder, *flags), text)


def test_a_pooling_that_is_not_implemented_is_refused(bert, tmp_path):
    shutil.copytree(bert.folder, tmp_path, dirs_exist_ok=True)
    write_modules(tmp_path, "max_tokens")
    expect_startup_failure(serve(tmp_path), "1_Pooling/config.json", "pooling_mode_max_tokens")


def test_through_the_router(embedder):
    with Router([], [embedder]) as router:
        assert_array_equal(embed(router, TEXTS), embed(embedder, TEXTS))
        assert score(router, QUERY, TEXTS) == score(embedder, QUERY, TEXTS)
        assert router.post("/v1/embeddings", {"input": LONG}).status_code == 400


def test_up_warns_only_of_flags_that_the_user_gave(bert, embedder, tiny_model):
    with Server("up", "--models", tiny_model, bert.folder, "--instances", 2, *EXACT) as server:
        assert_array_equal(embed(server, TEXTS), embed(embedder, TEXTS))
        assert "has no effect" not in server.log
    with Server("up", bert.folder, "--instances", 2, "--gpu-memory-utilization", 0.3) as server:
        assert "--gpu-memory-utilization has no effect" in server.log
        assert "--kv-transfer-config has no effect" not in server.log


def test_up_warns_of_common_flags_that_no_model_uses(bert, cross):
    flags = ["--gpu-memory-utilization", 0.3, "--kv-transfer-config", '{"kv_connector": "NixlConnector"}']
    with Server("up", "--models", bert.folder, cross.folder, *flags) as server:
        assert "--gpu-memory-utilization has no effect" in server.log
        assert "--kv-transfer-config has no effect" in server.log


def test_run_batch(bert, embedder, tmp_path):
    bodies = {"/v1/embeddings": {"input": TEXTS}, "/v1/rerank": {"query": QUERY, "documents": TEXTS}}
    lines = [json.dumps({"custom_id": url, "method": "POST", "url": url, "body": body}) for url, body in bodies.items()]
    (tmp_path / "in").write_text("\n".join(lines))
    result = run("run-batch", bert.folder, *EXACT, "--threads", 1, "-i", tmp_path / "in", "-o", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    replies = [json.loads(line)["response"]["body"] for line in (tmp_path / "out").read_text().splitlines()]
    for reply, (url, body), key in zip(replies, bodies.items(), ["data", "results"], strict=True):
        assert reply[key] == embedder.post_ok(url, body)[key]
