"""examples/retrieval.py finds the pages of our own docs that answer some questions."""

import os
import subprocess
import sys

import httpx
import pytest

from harness import ROOT, serve, start_all

QUESTIONS = {
    "Can the KV cache be kept in a folder on disk after a restart?": "tiers.md",
    "How do I serve HTTPS with a certificate?": "security.md",
    "Which pooling does an embedding model use?": "embeddings.md",
    "How are draft tokens guessed and verified?": "speculation.md",
}


@pytest.mark.slow
def test_the_example_answers_from_the_right_pages():
    models = ["sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"]
    with start_all(*(serve(model, "--threads", 2) for model in models)) as (embedder, reranker):
        command = [sys.executable, ROOT / "examples/retrieval.py", "--port", "0"]
        command += ["--embedder-url", embedder.url, "--reranker-url", reranker.url]
        env = os.environ | {"HAYSTACK_TELEMETRY_ENABLED": "False", "no_proxy": "127.0.0.1"}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as example:
            try:
                announcement = example.stdout.readline()
                assert announcement.startswith("Searching")
                for question, page in QUESTIONS.items():
                    url = announcement.split()[-1]
                    results = httpx.get(url, params={"q": question}, timeout=60, trust_env=False).json()
                    assert page in [result["page"] for result in results], results
            finally:
                example.kill()
        assert reranker.metric("request_success_total") == 12 * len(QUESTIONS)
