"""/v1/completions on a tiny model."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import openai
import pytest

from api_support import COMPLETIONS, chunks_of, load_tokenizer, script, text_of
from harness import serve, wait_until

PROMPT = "A relay race is run by a team."
END_IDS = [0, 2]
# Ж and 😀 as their bytes, in byte-level spelling.
TWO_BYTES = ["Ð", "ĸ"]
FOUR_BYTES = ["ð", "Ł", "ĺ", "Ģ"]


@pytest.fixture(scope="module")
def server(tiny_model):
    with serve(tiny_model, "--served-model-name", "tiny", "--enable-prompt-tokens-details") as server:
        yield server


@pytest.fixture(scope="module")
def tokenizer(tiny_model):
    return load_tokenizer(tiny_model)


def choice_of(server, prompt=PROMPT, **fields):
    return server.complete(prompt, return_token_ids=True, **fields)["choices"][0]


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_openai_client_reads_whole_and_streamed_replies(server, tokenizer):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none")
    request = {"model": "tiny", "prompt": PROMPT, "temperature": 0, "extra_body": {"ignore_eos": True}}
    whole = client.completions.create(**request)
    assert (whole.object, whole.model, whole.choices[0].finish_reason) == ("text_completion", "tiny", "length")
    assert (whole.usage.prompt_tokens, whole.usage.completion_tokens) == (len(tokenizer.encode(PROMPT).ids), 16)
    chunks = client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text


def test_text_is_the_decoding_of_the_tokens(server, tokenizer):
    for seed in range(5):
        choice = choice_of(server, temperature=1.5, seed=seed, max_tokens=60, ignore_eos=True)
        assert choice["prompt_token_ids"] == tokenizer.encode(PROMPT).ids
        assert choice["text"] == tokenizer.decode(choice["token_ids"])


def test_a_batch_numbers_its_choices_by_prompt(server, tokenizer):
    prompts = [PROMPT, "Once upon a time"]
    fields = {"n": 2, "temperature": 1, "seed": 3, "ignore_eos": True}
    alone = [choice["text"] for prompt in prompts for choice in server.complete(prompt, **fields)["choices"]]
    assert len(set(alone)) == 4
    ids = [tokenizer.encode(prompt).ids for prompt in prompts]
    for batch in (prompts, ids):
        reply = server.complete(batch, **fields)
        assert [(choice["index"], choice["text"]) for choice in reply["choices"]] == list(enumerate(alone))
        assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (sum(map(len, ids)), 64)


@pytest.mark.parametrize(
    ("stop", "include", "text", "tokens"),
    [
        ("Z", False, "Q", 2),
        ("QZ", False, "", 2),
        ("Z t", False, "Q", 3),
        ("Z t", True, "QZ t", 3),
        ("h", False, "QZ t", 3),
        ("theX", False, "QZ ", 4),
    ],
)
def test_stop_strings_across_and_inside_tokens(server, tokenizer, stop, include, text, tokens):
    body = script(tokenizer, ["Q", "Z", "Ġthe", "X"]) | {"stop": ["Z!", stop], "include_stop_str_in_output": include}
    whole = server.complete("a", **body)
    choice = whole["choices"][0]
    assert (choice["text"], choice["finish_reason"], choice["stop_reason"]) == (text, "stop", stop)
    assert whole["usage"]["completion_tokens"] == tokens
    chunks = chunks_of(server.events(COMPLETIONS, body | {"prompt": "a"}))
    assert text_of(chunks) == text
    assert [chunk["finish_reason"] for chunk in chunks] == [None] * (tokens - 1) + ["stop"]


def test_text_held_for_a_stop_string_is_released_at_the_end(server, tokenizer):
    chunks = chunks_of(server.events(COMPLETIONS, script(tokenizer, ["Q", "Z"]) | {"prompt": "a", "stop": "QZX"}))
    assert [(chunk["text"], chunk["finish_reason"]) for chunk in chunks] == [("", None), ("QZ", "length")]


def test_a_stop_string_waits_for_min_tokens(server, tokenizer):
    body = script(tokenizer, ["Q", "Z", "X", "J"]) | {"stop": ["Q", "X"], "min_tokens": 2}
    assert choice_of(server, "a", **body)["text"] == "QZ"


def test_a_stop_token_is_counted_but_not_shown(server, tokenizer):
    stop = tokenizer.token_to_id("Z")
    body = script(tokenizer, ["Q", "Z", "X"]) | {"stop_token_ids": [stop]}
    choice = choice_of(server, "a", **body)
    assert (choice["text"], choice["stop_reason"], choice["token_ids"][1:]) == ("Q", stop, [stop])
    assert choice_of(server, "a", **body, include_stop_str_in_output=True)["text"] == "QZ"


@pytest.mark.parametrize(("max_tokens", "texts"), [(4, ["", "", "", "😀"]), (3, ["", "", "\ufffd"])])
def test_a_character_spread_over_tokens(server, tokenizer, max_tokens, texts):
    body = script(tokenizer, FOUR_BYTES) | {"max_tokens": max_tokens}
    assert [chunk["text"] for chunk in chunks_of(server.events(COMPLETIONS, body | {"prompt": "a"}))] == texts
    assert choice_of(server, "a", **body)["text"] == "".join(texts)


def test_a_prompt_that_ends_inside_a_character_is_completed(server, tokenizer):
    prompt = [tokenizer.token_to_id("a"), tokenizer.token_to_id(TWO_BYTES[0])]
    assert choice_of(server, prompt, echo=True, **script(tokenizer, TWO_BYTES[1:]))["text"] == "aЖ"


def test_echo_scores_every_token_and_a_cache_hit_changes_nothing(server, tokenizer):
    prompt = PROMPT * 4
    ids = tokenizer.encode(prompt).ids
    body = script(tokenizer, ["Q"]) | {"echo": True, "logprobs": 2}
    choice = choice_of(server, prompt, **body)
    assert choice_of(server, prompt, **body) == choice
    assert choice["text"] == prompt + "Q"

    logprobs = choice["logprobs"]
    assert logprobs["tokens"] == [tokenizer.decode([token]) for token in ids] + ["Q"]
    assert logprobs["text_offset"] == [start for start, _ in tokenizer.encode(prompt).offsets] + [len(prompt)]
    assert logprobs["token_logprobs"][0] is None and logprobs["top_logprobs"][0] is None
    columns = zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)
    for token, logprob, top in list(columns)[1:]:
        assert top[token] == logprob < 0 and len(top) <= 3

    chunks = chunks_of(server.events(COMPLETIONS, body | {"prompt": prompt}))
    assert [(chunk["text"], chunk["logprobs"]) for chunk in chunks] == [(choice["text"], logprobs)]


def test_scoring_a_prompt_gives_the_logprobs_that_generated_it(server):
    generated = choice_of(server, logprobs=1, max_tokens=8, ignore_eos=True)
    prompt = generated["prompt_token_ids"] + generated["token_ids"]
    reply = server.complete(prompt, echo=True, logprobs=1, max_tokens=0)
    scored = reply["choices"][0]
    assert (reply["usage"]["completion_tokens"], scored["finish_reason"]) == (0, "length")
    assert len(scored["logprobs"]["tokens"]) == len(prompt)
    assert scored["logprobs"]["token_logprobs"][-8:] == generated["logprobs"]["token_logprobs"]
    assert [max(top.values()) for top in scored["logprobs"]["top_logprobs"][-8:]] == (
        generated["logprobs"]["token_logprobs"]
    )

    by_id = choice_of(server, prompt, prompt_logprobs=0, max_tokens=1)["prompt_logprobs"]
    assert by_id[0] is None and len(by_id) == len(prompt)
    last = by_id[-1][str(prompt[-1])]
    assert (last["logprob"], last["rank"]) == (generated["logprobs"]["token_logprobs"][-1], 1)


def test_a_large_streamed_echo_keeps_its_order(server):
    body = {"prompt": [5, 6, 7] * 100, "temperature": 0, "echo": True, "logprobs": 20, "ignore_eos": True}
    whole = server.post_ok(COMPLETIONS, body)["choices"][0]
    chunks = chunks_of(server.events(COMPLETIONS, body))
    for column, values in whole["logprobs"].items():
        assert [value for chunk in chunks for value in chunk["logprobs"][column]] == values


def test_usage_is_streamed_only_when_asked_for(server):
    body = {"prompt": "a", "max_tokens": 3, "ignore_eos": True}
    assert not any("usage" in event for event in server.events(COMPLETIONS, body))
    *chunks, last = server.events(COMPLETIONS, body | {"stream_options": {"include_usage": True}})
    assert all(chunk["choices"] and "usage" not in chunk for chunk in chunks)
    assert (last["choices"], last["usage"]["total_tokens"]) == ([], 4)
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = server.events(COMPLETIONS, body | {"stream_options": options})
    assert [event["usage"]["completion_tokens"] for event in events] == [1, 2, 3, 3]


def test_cached_tokens_are_reported_and_a_salt_isolates_them(server):
    def cached(salt):
        reply = server.complete(list(range(3, 43)), max_tokens=1, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert [cached("one"), cached("one"), cached("two")] == [0, 32, 0]


def test_an_id_past_the_tokenizer_decodes_to_nothing(server, tokenizer):
    unnamed = tokenizer.get_vocab_size() + 1
    choice = choice_of(server, [unnamed], echo=True, logprobs=0, max_tokens=2, allowed_token_ids=[unnamed])
    assert (choice["text"], choice["token_ids"], choice["logprobs"]["tokens"]) == ("", [unnamed] * 2, [""] * 3)


@pytest.mark.parametrize("end", END_IDS)
def test_every_end_id_stops_and_is_covered_by_ignore_eos_and_min_tokens(server, tokenizer, end):
    body = {"logit_bias": {str(end): 100}, "max_tokens": 5}
    stopped = choice_of(server, **body)
    assert (stopped["token_ids"], stopped["finish_reason"], stopped["stop_reason"]) == ([end], "stop", None)
    ignored = choice_of(server, **body, ignore_eos=True, skip_special_tokens=False)
    assert (ignored["text"], ignored["finish_reason"]) == (tokenizer.id_to_token(end) * 5, "length")
    delayed = choice_of(server, **body, min_tokens=3)["token_ids"]
    assert delayed[3:] == [end] and not set(delayed[:3]) & set(END_IDS)


def test_seeds_repeat_and_their_absence_does_not(server):
    def sample(**fields):
        return choice_of(server, temperature=2, ignore_eos=True, **fields)["token_ids"]

    assert sample(seed=1) == sample(seed=1) != sample(seed=2)
    assert sample(seed=2**64 - 1) == sample(seed=2**64 - 1)
    assert sample() != sample()


def test_eight_equal_requests_at_once_answer_as_one_alone(server):
    def ask(_):
        return choice_of(server, logprobs=3, max_tokens=24, ignore_eos=True)

    alone = ask(0)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == [alone] * 8


@pytest.mark.parametrize("narrowing", [{"top_k": 1}, {"top_p": 1e-9}, {"min_p": 1}, {"temperature": 1e-9}])
def test_each_filter_can_narrow_sampling_to_greedy(server, narrowing):
    assert choice_of(server, **{"temperature": 2} | narrowing)["token_ids"] == choice_of(server)["token_ids"]


@pytest.mark.parametrize("penalty", ["presence_penalty", "frequency_penalty", "repetition_penalty"])
def test_each_penalty_changes_a_long_output(server, penalty):
    body = {"max_tokens": 60, "allowed_token_ids": list(range(10, 30))}
    assert choice_of(server, **body, **{penalty: 2})["token_ids"] != choice_of(server, **body)["token_ids"]


def test_bad_words_are_never_written(server, tokenizer):
    body = script(tokenizer, ["Q", "Z", "X"]) | {"max_tokens": 2}
    assert choice_of(server, "a", **body, bad_words=["QZ"])["text"] == "QX"


def test_truncation_keeps_the_chosen_end(server):
    prompt = list(range(3, 23))
    assert choice_of(server, prompt, truncate_prompt_tokens=5)["prompt_token_ids"] == prompt[-5:]
    assert (
        choice_of(server, prompt, truncate_prompt_tokens=5, truncation_side="right")["prompt_token_ids"] == prompt[:5]
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_aborts_its_request(server, stream):
    aborted = server.metric("request_success_total", finished_reason="abort")
    body = json.dumps({"prompt": "a", "n": 32, "max_tokens": 4000, "ignore_eos": True, "stream": stream})
    with closing(http.client.HTTPConnection(server.host, server.port)) as connection:
        connection.request("POST", COMPLETIONS, body)
        wait_until(lambda: server.metric("num_requests_running") > 0, "the request to run")
        assert server.get("/load").json() == {"server_load": 1}
    wait_until(lambda: server.metric("request_success_total", finished_reason="abort") == aborted + 32, "the abort")
    wait_until(lambda: server.metric("kv_cache_usage_perc") == 0, "the pages to return")
    assert server.get("/load").json() == {"server_load": 0}
