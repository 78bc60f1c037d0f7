"""lm_eval gets the same GSM8K replies from one server and from split pairs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Server, serve, start_all
from harness.split import failures, instance, transferred, wait_until_idle

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

QUESTIONS = 250
STOPS = ["Question:", "</s>", "<|im_end|>"]
FLAGS = ["--threads", os.cpu_count(), "--kv-cache-memory-bytes", "2G", "--max-model-len", 2048]


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    """A folder with a generation task and a loglikelihood task. JSON is YAML too."""
    data = os.environ.get("ESTAFET_GSM8K_DIR")
    if not data:
        pytest.skip("set ESTAFET_GSM8K_DIR to a folder with GSM8K's test.jsonl and train-200.jsonl")
    folder = tmp_path_factory.mktemp("tasks")
    questions = Path(data, "test.jsonl").read_text().splitlines(keepends=True)

    def write_task(name, count, **settings):
        (folder / f"{name}.jsonl").write_text("".join(questions[:count]))
        files = {"train": str(Path(data, "train-200.jsonl").resolve()), "test": str(folder / f"{name}.jsonl")}
        task = {"task": name, "dataset_path": "json", "dataset_kwargs": {"data_files": files}, "test_split": "test"}
        task["doc_to_text"] = "Question: {{question}}\nAnswer:"
        (folder / f"{name}.yaml").write_text(json.dumps(task | settings))

    final_number = [{"function": "regex", "regex_pattern": r"#### (\-?[0-9\.\,]+)"}, {"function": "take_first"}]
    write_task(
        "generate",
        QUESTIONS,
        output_type="generate_until",
        doc_to_target="{{answer}}",
        # The same five examples for every question let the prefix cache spare most of the prefill.
        fewshot_split="train",
        fewshot_config={"sampler": "first_n"},
        num_fewshot=5,
        generation_kwargs={"until": STOPS, "do_sample": False, "temperature": 0.0},
        filter_list=[{"name": "strict-match", "filter": final_number}],
        metric_list=[{"metric": "exact_match", "regexes_to_ignore": [",", r"\$", "(?s).*#### ", r"\.$"]}],
    )
    write_task(
        "loglikelihood",
        10,
        output_type="multiple_choice",
        doc_to_choice="{{[answer.split('#### ')[-1], 'unknown']}}",
        doc_to_target=0,
        metric_list=[{"metric": "acc"}],
    )
    return folder


def evaluate(server, model, tasks, output):
    """Each task's samples, in the order of the questions."""
    settings = f"model={model},base_url={server.url}/v1/completions,num_concurrent=32,max_retries=1,timeout=1800"
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions", "--tasks", "generate,loglikelihood"]
    command += ["--model_args", f"{settings},tokenizer_backend=huggingface,tokenized_requests=False"]
    command += ["--include_path", tasks, "--log_samples", "--output_path", output]
    subprocess.run(command, check=True, env={**os.environ, "HF_DATASETS_CACHE": str(tasks / "cache")})

    def samples(task):
        lines = next(output.rglob(f"samples_{task}_*.jsonl")).read_text().split("\n")
        return sorted((json.loads(line) for line in lines if line), key=lambda sample: sample["doc_id"])

    return {task: samples(task) for task in ("generate", "loglikelihood")}


def replies(evaluation):
    return {task: [sample["resps"] for sample in samples] for task, samples in evaluation.items()}


@pytest.fixture(scope="module")
def one_server(real_model, tasks, tmp_path_factory):
    with serve(real_model, *FLAGS) as server:
        evaluation = evaluate(server, real_model, tasks, tmp_path_factory.mktemp("one-server"))
    assert len(evaluation["generate"]) == QUESTIONS
    return evaluation


@pytest.mark.parametrize(
    ("mode", "config"), [("pull", {"kv_buffer_device": "cpu"}), ("push", {})], ids=["pull", "push"]
)
def test_a_split_gives_the_same_reply_to_every_question(real_model, tasks, one_server, tmp_path, mode, config):
    prefill = instance(real_model, "kv_producer", *FLAGS, "--max-num-batched-tokens", 64, mode=mode, config=config)
    # With no prefix cache, decode fetches every prompt whole.
    decode = instance(real_model, "kv_consumer", *FLAGS, "--no-enable-prefix-caching", "--block-size", 32, mode=mode)
    sides = ["--prefill", prefill.url, "--decode", decode.url]
    router = Server("router", *sides, "--kv-transfer-mode", mode, "--split-threshold", 0)
    with start_all(prefill, decode), router:
        assert replies(evaluate(router, real_model, tasks, tmp_path)) == replies(one_server)
        print(f"{transferred(decode):.0f} of {decode.metric('prompt_tokens_total'):.0f} prompt tokens were transferred")
        assert transferred(decode) > 0.98 * decode.metric("prompt_tokens_total")
        assert failures(decode) == 0
        wait_until_idle(prefill, decode)


def test_transformers_would_choose_the_same_tokens(real_model, one_server):
    """Judged token by token on our own reply, since one near tie would send two free runs apart."""
    import torch

    from harness.reference import load_reference

    reference = load_reference(real_model)
    margins = []
    with serve(real_model, *FLAGS) as server:
        for sample in one_server["generate"][::50]:
            prompt = sample["arguments"]["gen_args_0"]["arg_0"]
            choice = server.complete(prompt, max_tokens=256, stop=STOPS, return_token_ids=True)["choices"][0]
            assert choice["text"] == sample["resps"][0][0]
            tokens = choice["token_ids"]
            with torch.no_grad():
                inputs = torch.tensor([choice["prompt_token_ids"] + tokens[:-1]])
                logits = reference(inputs, logits_to_keep=len(tokens)).logits[0]
            margins += (logits.max(-1).values - logits[range(len(tokens)), tokens]).tolist()
    print(
        f"{margins.count(0)} of {len(margins)} tokens are transformers' choice; the worst margin is {max(margins):.4f}"
    )
    assert max(margins) < 0.1
