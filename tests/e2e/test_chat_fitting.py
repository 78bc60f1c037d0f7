"""A chat is fitted to what its template can take, which trials find out."""

import json
import re

import pytest

from harness.template_probe import TOOLS, WEATHER, TemplateProbe

TURNS = "{% for m in messages %}BEFORE[{{ m.role }}:BODY]{% endfor %}"
PARTS = "{% for part in m.content %}({{ part.text }}){% endfor %}"
CALLS = "{% for c in m.tool_calls %}<c>{{ c.id }} {{ c.function.name }} ARGUMENTS</c>{% endfor %}"


def template(body="{{ m.content }}", refuses="false"):
    check = f"{{% if {refuses} %}}{{{{ raise_exception('no') }}}}{{% endif %}}"
    return TURNS.replace("BEFORE", check).replace("BODY", body)


def chat(*turns):
    return [{"role": role, "content": content} for role, content in zip(turns[::2], turns[1::2], strict=True)]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


CALL = {"id": "call_" + "0" * 24, "type": "function", "function": {"name": "get_weather", "arguments": {"a": "x,y"}}}
TOOL_LOOP = [
    *chat("user", "Q"),
    {"role": "assistant", "content": "Well", "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "one"},
    {"role": "tool", "tool_call_id": CALL["id"], "content": "two"},
]


@pytest.fixture(scope="module")
def render():
    with TemplateProbe() as probe:
        yield lambda source, messages, **options: probe.ask(template=source, messages=messages, **options)["text"]


def test_each_role_gets_the_form_of_content_that_it_takes(render):
    either = "{% if m.content is string or m.role != 'user' %}{{ m.content }}{% else %}" + PARTS + "{% endif %}"
    messages = chat("system", parts("a", "b"), "user", parts("c", "d"), "assistant", "42", "user", "e")
    assert render(template(either), messages) == "[system:a\nb][user:(c)(d)][assistant:42][user:e]"
    assert render(template(PARTS), messages) == "[system:(a)(b)][user:(c)(d)][assistant:(42)][user:(e)]"
    first_only = "{{ m.content if m.content is string else m.content[0].text }}"
    assert render(template(first_only), chat("user", parts("c", "d"))) == "[user:c\nd]"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (template(), "[system:A][system:B][user:Q][system:C][user:R]"),
        (template() + "{# developer #}", "[system:A][developer:B][user:Q][system:C][user:R]"),
        (template(refuses="m.role == 'system' and not loop.first"), "[system:A\n\nB\n\nC][user:Q][user:R]"),
        (template("{{ m.content if loop.first or m.role != 'system' }}"), "[system:A\n\nB\n\nC][user:Q][user:R]"),
        (template(refuses="(m.role == 'user') != (loop.index is odd)"), "[user:A\n\nB\n\nC\n\nQ\n\nR]"),
    ],
)
def test_instructions_are_merged_only_where_the_template_needs_it(render, source, expected):
    assert render(source, chat("system", "A", "developer", "B", "user", "Q", "system", "C", "user", "R")) == expected


def test_a_template_that_ignores_tools_gets_them_as_text(render):
    prompt = render(template(), [*chat("system", "Be brief."), *TOOL_LOOP], tools=TOOLS)
    system, rest = prompt.split("][user:Q]")
    assert system.startswith("[system:Be brief.\n\n") and json.dumps(WEATHER, ensure_ascii=False) in system
    assert json.loads(re.search("<tool_call>(.*)</tool_call>", system, re.S)[1]).keys() == {"name", "arguments"}
    assert rest.startswith(
        '[assistant:Well\n<tool_call>\n{"name": "get_weather", "arguments": {"a": "x,y"}}\n</tool_call>]'
        "[user:<tool_response>\none\n</tool_response>\n<tool_response>\ntwo\n</tool_response>\n"
    )


def test_only_the_markup_of_tools_as_text_is_trusted():
    with TemplateProbe() as probe:
        trusted = probe.ask(template=template(), messages=TOOL_LOOP, ask_trusted=True)["trusted"][-5:]
    assert trusted == [
        "\n</tool_call>][user:<tool_response>\n",
        "\n</tool_response>",
        "<tool_response>\n",
        "\n</tool_response>",
        "]",
    ]


def test_a_template_with_calls_but_no_tools_keeps_its_own_form(render):
    source = template("{{ m.content }}" + CALLS.replace("ARGUMENTS", "{{ '' + c.function.arguments }}"))
    system, rest = render(source, TOOL_LOOP, tools=TOOLS).split("][user:Q]")
    assert "get_weather" in system and system.endswith('function_name {"parameter_name": "the value"}</c>')
    assert rest == f'[assistant:Well<c>{CALL["id"]} get_weather {{"a": "x,y"}}</c>][tool:one][tool:two]'


def test_ids_are_shortened_for_a_template_that_insists(render):
    body = "{{ m.tool_call_id }}{{ m.content }}" + CALLS.replace("ARGUMENTS", "{{ c.function.arguments }}")
    source = "{{ tools }}" + template(body, refuses="m.tool_call_id and m.tool_call_id | length != 9")
    assert re.search(r"<c>(\w{9}) .*\[tool:\1one]", render(source, TOOL_LOOP, tools=TOOLS))


@pytest.mark.parametrize(
    ("name", "block", "results"),
    [
        (
            "deepseek_v32",
            "function_calls",
            "\n\n<function_results>\n<result>one</result>\n<result>two</result>\n</function_results>\n\n",
        ),
        (
            "deepseek_v4",
            "tool_calls",
            "<｜User｜><tool_result>one</tool_result>\n\n<tool_result>two</tool_result><｜Assistant｜>",
        ),
    ],
)
def test_deepseeks_built_in_templates(name, block, results):
    with TemplateProbe() as probe:
        options = {"built_in": name, "add_generation_prompt": True}
        messages = chat("system", "S", "user", "Q", "assistant", "A", "user", "R")
        plain = probe.ask(messages=messages, kwargs={"thinking": False}, **options)["text"]
        loop = probe.ask(messages=TOOL_LOOP, tools=TOOLS, kwargs={"enable_thinking": True}, **options)["text"]
    assert plain == (
        "<｜begin▁of▁sentence｜>S<｜User｜>Q<｜Assistant｜></think>A<｜end▁of▁sentence｜><｜User｜>R<｜Assistant｜></think>"
    )
    assert json.dumps(WEATHER, ensure_ascii=False) in loop
    assert loop.endswith(
        f'<｜User｜>Q<｜Assistant｜><think></think>Well\n\n<｜DSML｜{block}>\n<｜DSML｜invoke name="get_weather">\n'
        '<｜DSML｜parameter name="a" string="true">x,y</｜DSML｜parameter>\n</｜DSML｜invoke>\n'
        f"</｜DSML｜{block}><｜end▁of▁sentence｜>{results}<think>"
    )
