"""The deployment of examples/wide_deployment.py, with its own check and with lm_eval."""

import json
import os
import subprocess
import sys

import pytest

from harness import serve
from harness.hosts import NoNamespaces
from test_lm_eval import tasks  # noqa: F401
from wide_deployment import MODEL_FLAGS, REQUESTS, Scale, check, deploy, make_checkpoint

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("wide"))


@pytest.fixture(scope="module")
def deployment(model):
    try:
        with deploy(model) as deployed:
            yield deployed
    except NoNamespaces as error:
        pytest.skip(str(error))


# It comes first, while the other deployment does not yet hold the addresses.
def test_the_same_on_emulated_gpus_with_fewer_ranks(model):
    """Every host shows the same GPUs, so the ranks of a side exchange through the host's memory."""
    try:
        with deploy(model, Scale(ranks=4, requests=8, flags=("--device", "cuda"))) as deployed:
            check(deployed, model)
            deployed.decode.wait_for_log("4 ranks exchange")
    except NoNamespaces as error:
        pytest.skip(str(error))


def test_every_rank_serves_and_every_reply_is_exact(deployment, model):
    check(deployment, model)


def test_lm_eval_gets_one_processes_replies(deployment, model, tasks, tmp_path):  # noqa: F811
    def replies_of(server, output):
        settings = f"model={model},base_url={server.url}/v1/completions,num_concurrent={REQUESTS},timeout=1800"
        command = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--tasks", "generate"]
        command += ["--model_args", f"{settings},tokenizer_backend=none,tokenized_requests=False"]
        command += ["--limit", str(REQUESTS), "--num_fewshot", "0", "--gen_kwargs", "max_gen_toks=16"]
        command += ["--include_path", tasks, "--log_samples", "--output_path", output]
        offline = {"HF_DATASETS_CACHE": str(tasks / "cache"), "HF_HUB_OFFLINE": "1", "no_proxy": "*"}
        subprocess.run(command, check=True, env=os.environ | offline)
        lines = next(output.rglob("samples_generate_*.jsonl")).read_text().split("\n")
        return {sample["doc_id"]: sample["resps"] for sample in map(json.loads, filter(None, lines))}

    wide = replies_of(deployment.router, tmp_path / "wide")
    assert len(wide) == REQUESTS
    with serve(model, *MODEL_FLAGS) as alone:
        assert wide == replies_of(alone, tmp_path / "alone")
