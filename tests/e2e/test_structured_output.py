"""A random model under a grammar writes only what the grammar allows."""

import datetime
import decimal
import itertools
import json
import re
import threading
from pathlib import Path

import httpx
import jsonschema
import pydantic
import pytest

from api_support import CHAT, COMPLETIONS, HELLO, assert_refused, chunks_of, load_tokenizer, text_of
from harness import serve, start_all
from harness.layouts import OVERLAP
from router_support import Fault, Gate, Router, by_choice, instance, transferred, wait_for_idle
from schemas import DIGIT, REFUSED, SCHEMAS, WORD, list_of, record

GROUPS = r"x(\.\d{1,3})?-(a+b)?-(\(c+|[)d]){2,}?-(?:e*f|g)+"
TAG = {
    "type": "structural_tag",
    "format": {"type": "tag", "begin": "<f>", "content": {"type": "json_schema", "json_schema": DIGIT}, "end": "</f>"},
}


@pytest.fixture(scope="module")
def sampling(tiny_model):
    """Nearly uniform, but for a push towards closing what is open."""
    closers = (load_tokenizer(tiny_model).token_to_id(closer) for closer in '"]}')
    return {"temperature": 1, "seed": 1, "max_tokens": 400, "logit_bias": {str(token): 3.5 for token in closers}}


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "test", "schema": schema}}


@pytest.mark.parametrize("name", SCHEMAS)
def test_every_document_meets_its_schema(reference, sampling, name):
    choices = reference.chat(HELLO, n=6, response_format=schema_format(SCHEMAS[name]), **sampling)["choices"]
    validator = jsonschema.Draft202012Validator(
        SCHEMAS[name], format_checker=jsonschema.FormatChecker(["date", "uuid", "ipv4", "ipv6"])
    )
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        validator.validate(json.loads(choice["message"]["content"]))


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"structured_outputs": {"regex": r"(ab|é)\d{2,3}\."}}, r"(ab|é)\d{2,3}\."),
        ({"structured_outputs": {"regex": GROUPS}}, GROUPS),
        ({"structured_outputs": {"choice": ["yes", 'a "b"\n']}}, 'yes|a "b"\n'),
        ({"structured_outputs": {"grammar": 'root ::= [a-y] | "(" root ")"'}}, r"\(*[a-y]\)*"),
        ({"structured_outputs": {"json": json.dumps(DIGIT)}}, r"\d"),
        ({"response_format": {"type": "json_object"}}, r"(?s)\{.*\}"),
        ({"structured_outputs": {"json": list_of(DIGIT, 2), "whitespace_pattern": "\t"}}, r"\[\t\d,\t\d\t\]"),
        ({"structured_outputs": {"json": list_of(DIGIT, 2), "disable_any_whitespace": True}}, r"\[\d, \d\]"),
        ({"response_format": TAG}, r"<f>\d</f>"),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, r"<f>\d</f>"),
        ({"guided_choice": ["no"], "min_tokens": 9, "allowed_token_ids": [7]}, "no"),
    ],
)
def test_each_kind_of_constraint_holds(reference, sampling, fields, pattern):
    for choice in reference.complete(["a", "b"], n=4, **sampling, **fields)["choices"]:
        assert choice["finish_reason"] == "stop" and re.fullmatch(pattern, choice["text"])


def test_a_pattern_gives_only_whole_characters(reference, tiny_model):
    tokenizer = load_tokenizer(tiny_model)
    bias = {str(tokenizer.token_to_id(lead)): 8 for lead in "àíðô"}  # the bytes that restrict the next one
    for choice in reference.complete(
        "a", n=4, temperature=1, seed=1, max_tokens=40, logit_bias=bias, guided_regex=".{8}"
    )["choices"]:
        assert len(choice["text"]) == 8 and "\ufffd" not in choice["text"]


def test_a_taste_for_space_or_digits_cannot_run_away(reference, tiny_model):
    tokenizer = load_tokenizer(tiny_model)
    bias = {str(tokenizer.encode(text).ids[0]): 100 - rank * 20 for rank, text in enumerate("9\t\n")}
    schema = record(a={"type": "number"})
    (choice,) = reference.complete("a", max_tokens=250, logit_bias=bias, structured_outputs={"json": schema})["choices"]
    assert choice["finish_reason"] == "stop" and json.loads(choice["text"])["a"] > 1e18


@pytest.mark.parametrize(("named", "schema"), REFUSED, ids=[named for named, _ in REFUSED])
def test_a_schema_that_cannot_be_enforced_is_refused_by_name(reference, named, schema):
    response = reference.post(CHAT, {"messages": HELLO, "response_format": schema_format(schema)})
    assert_refused(response, "response_format")
    assert named in response.json()["error"]["message"].partition("enforced")[2]


@pytest.mark.parametrize(
    "outputs",
    [
        {"regex": "(a"},
        {"regex": "a" * 5000},
        {"grammar": "root ::= missing"},
        {"grammar": "root ::= root"},
        {"choice": []},
        {"regex": "a", "choice": ["a"]},
        {"colour": "red"},
    ],
)
def test_a_bad_constraint_is_refused(reference, outputs):
    assert_refused(reference.post(COMPLETIONS, {"prompt": "a", "structured_outputs": outputs}), "structured_outputs")


def test_resumed_tokens_must_follow_the_grammar(reference):
    body = {"prompt": "a", "stream": True, "guided_choice": ["no"], "estafet_resume": [{"index": 0, "token_ids": [7]}]}
    assert_refused(reference.post(COMPLETIONS, body), "estafet_resume")


@pytest.mark.parametrize(("flags", "env"), [([], OVERLAP), (["-tp", 2], OVERLAP), (["-pp", 2], {})], ids=str)
def test_masks_reach_overlapping_steps_and_workers(tiny_model, reference, sampling, flags, env):
    request = {"n": 3, "response_format": schema_format(list_of(record(name=WORD, age=DIGIT))), **sampling}
    with serve(tiny_model, *flags, env=env) as server:
        assert server.chat(HELLO, **request)["choices"] == reference.chat(HELLO, **request)["choices"]


class Order(pydantic.BaseModel):
    id: pydantic.UUID4
    code: str = pydantic.Field(min_length=1)
    link: pydantic.HttpUrl
    tags: set[str]
    path: Path
    data: bytes
    secret: pydantic.SecretStr
    price: decimal.Decimal = pydantic.Field(max_digits=5, decimal_places=2)
    share: float = pydantic.Field(multiple_of=0.01)
    at: datetime.datetime


@pytest.mark.parametrize(
    "change", [{}, {"id": "0" * 32}, {"code": ""}, {"tags": ["a", "a"]}, {"price": True}, {"share": 0.001}], ids=str
)
def test_what_pydantic_writes_is_enforced(reference, tiny_model, change):
    order = {"id": "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d", "code": 'print("hi")', "link": "https://a.example/b?c"}
    order |= {"tags": ["a", "b"], "path": "C:\\Users", "data": "x", "secret": "y", "price": "19.99", "share": 0.25}
    order |= {"at": "2024-02-29T12:00:00Z"}
    Order.model_validate(order)
    text = json.dumps(order | change)
    sent = [{"index": 0, "token_ids": load_tokenizer(tiny_model).encode(text, add_special_tokens=False).ids}]
    body = {"prompt": "a", "stream": True, "max_tokens": 400, "guided_json": Order.model_json_schema()}
    response = reference.post(COMPLETIONS, body | {"seed": 1, "estafet_resume": sent})
    if change:
        assert_refused(response, "estafet_resume")
    else:
        assert '"finish_reason":"stop"' in response.text


def test_a_schema_does_not_queue_behind_grammars_whose_clients_have_left(reference):
    for count in range(8):
        body = {"prompt": "a", "guided_regex": rf"(\w+ ?){{1,{300 + count}}}"}
        with pytest.raises(httpx.TimeoutException):
            httpx.post(reference.url + COMPLETIONS, json=body, timeout=0.05)
    assert reference.complete("a", guided_json={"const": "after"}, max_tokens=20)["choices"][0]["text"] == '"after"'


def test_a_document_outlives_its_decode_instance(tiny_model, sampling):
    schema = list_of(record(name=WORD, age=DIGIT))
    body = {"messages": HELLO, "n": 2, "response_format": schema_format(schema), **sampling}
    killed = threading.Event()
    with (
        start_all(*(instance(tiny_model) for _ in range(3))) as (prefill, doomed, spare),
        Gate(doomed) as gate,
        Router([prefill], [gate, spare], "--split-threshold", 0) as router,
    ):
        gate.faults.append(Fault(events=30, stall=killed))
        with router.stream(CHAT, body) as stream:
            events = list(itertools.islice(stream, 30))
            doomed.kill()
            killed.set()
            events += stream
        assert router.count("resumed_streams") == 1 and transferred(spare) > 0
        for index in range(2):
            jsonschema.validate(json.loads(text_of(chunks_of(events, index))), schema)
        assert by_choice(events) == by_choice(prefill.events(CHAT, body))
        wait_for_idle(prefill, spare)
