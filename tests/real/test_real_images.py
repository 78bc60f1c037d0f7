"""SmolVLM with its real weights, on photographs and drawings from scikit-image's wheel. A tile takes seconds."""

import pytest
import torch
import transformers

from harness import packages, serve
from harness.reference import FLOAT32_TOLERANCE
from harness.vision import Checkpoint, content, error_against_transformers

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ONE_TILE = {"do_image_splitting": False}


def sample(name):
    return (packages.unpacked(packages.SCIKIT_IMAGE) / "skimage/data" / name).read_bytes()


def test_it_sees_what_a_photograph_shows():
    with serve(MODEL, "--mm-processor-kwargs", ONE_TILE) as server:
        for name, word in (("chelsea.png", "cat"), ("rocket.jpg", "rocket")):
            question = [{"role": "user", "content": content(sample(name), "What is in this picture?")}]
            text = server.chat(question, max_tokens=24)["choices"][0]["message"]["content"]
            print(text)
            assert word in text.lower()


@pytest.fixture(scope="module")
def exact_server():
    with serve(MODEL, "--dtype", "float32", "--max-model-len", 2048) as server:
        yield server


@pytest.fixture(scope="module")
def reference():
    model = transformers.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(MODEL, backend="pil")
    return Checkpoint(model.name_or_path, model, processor, processor.chat_template)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("rocket.jpg", ONE_TILE), ("horse.png", ONE_TILE), ("text.png", {"size": {"longest_edge": 1024}})],
    ids=["jpeg", "png with alpha", "grey png in tiles"],
)
def test_it_matches_transformers(exact_server, reference, name, options):
    parts = [sample(name), "Describe this picture."]
    assert error_against_transformers(exact_server, reference, parts, **options) < FLOAT32_TOLERANCE
