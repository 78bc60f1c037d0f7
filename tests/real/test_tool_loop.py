"""The official clients run a streamed tool loop through a split deployment.

SmolLM2 was not trained to call tools, so it gets a template that has them, and a grammar forces the call.
"""

import jsonschema

from harness import Server
from harness.tool_calls import LOOPS, PARAMETERS, TEMPLATE


def test_each_client_calls_a_tool_and_answers_from_its_result(real_model):
    flags = ["--chat-template", TEMPLATE, "--max-model-len", 1024, "--kv-cache-memory-bytes", "256M", "--threads", 1]
    with Server("up", real_model, "--prefill", 1, "--decode", 1, "--split-threshold", 0, *flags) as router:
        first, *others = (loop(router.url, max_tokens=24) for loop in LOOPS)
        assert router.metric("estafet_router_split_legs_total") > 0
    arguments, answer, _ = first
    jsonschema.validate(arguments, PARAMETERS)
    assert arguments["city"] == "Paris" and "sunny" in answer
    assert others == [first, first]
