"""Our Jinja renders as jinja2 does in transformers' environment, and refuses what is past its limits."""

import pytest
from transformers.utils.chat_template_utils import _compile_jinja_template

from harness.template_probe import TemplateProbe
from jinja_cases import EXPRESSIONS, REFUSED, TEMPLATES, VARIABLES

BIG = "{% set big = 'a' * 8000000 %}"
FOREVER = "{% for i in range(100000) %}{% for j in range(100000) %}BODY{% endfor %}{% endfor %}"


def grown(start, step, times):
    """Leaves in ns.x what `step` makes of `start`, applied over and over."""
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% for i in range({times}) %}}{{% set ns.x = {step} %}}{{% endfor %}}"
    )


PAST_A_LIMIT = {
    "template size": ("a" * (256 * 1024 + 1), "256 KiB"),
    "brackets": ("{{ " + "[(" * 5000 + "1 }}", "64 levels"),
    "blocks": ("{% if 1 %}" * 5000, "64 levels"),
    "negations": ("{{ " + "not " * 5000 + "1 }}", "64 levels"),
    "signs": ("{{ " + "- " * 5000 + "1 }}", "64 levels"),
    "targets": ("{% set " + "(" * 5000 + "%}", "64 levels"),
    "alternatives": ("{{ " + "1 if 0 else " * 5000 + "1 }}", "64 levels"),
    "filter chain": ("{{ 1" + "|string" * 5000 + " }}", "recursion"),
    "block filter chain": ("{% filter trim" + "|trim" * 5000 + " %}{% endfilter %}", "recursion"),
    "map of map": ("{{ 'a' | map(*['map'] * 2000) | list }}", "recursion"),
    "macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
    "default argument": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recursion"),
    "call block": ("{% macro m() %}{% call m() %}{% endcall %}{{ caller() }}{% endmacro %}{{ m() }}", "recursion"),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "recursion"),
    "deep repr": (grown("[]", "[ns.x]", 5000) + "{{ ns.x }}", "recursion"),
    "deep json": (grown("[]", "{'a': ns.x}", 5000) + "{{ ns.x | tojson }}", "recursion"),
    "deep comparison": (grown("[]", "[ns.x]", 5000) + "{{ ns.x == ns.x }}", "recursion"),
    "cycle": ("{% set ns = namespace() %}{% set ns.me = ns %}{{ ns }}", "recursion"),
    "range": ("{{ range(100001) }}", "100000 items"),
    "integer": ("{{ 9 ** 9999999999 }}", "64 bits"),
    "lowest integer": ("{{ (-9223372036854775807 - 1) // -1 }}", "64 bits"),
    "repeated string": ("{{ 'ab' * 9000000000000000000 }}", "32 MiB"),
    "doubled string": (grown("'a'", "ns.x ~ ns.x", 99), "MiB"),
    "doubled list": (grown("[1]", "ns.x + ns.x", 99), "limit"),
    "padding": ("{{ '%99999999999999999999d' % 1 }}", "32 MiB"),
    "indent": ("{{ [1] | tojson(indent=999999999999) }}", "32 MiB"),
    "replacement": (BIG + "{{ 'aaaaaaaa'.replace('a', big) }}", "32 MiB"),
    "output": (BIG + FOREVER.replace("BODY", "{{ big }}"), "32 MiB"),
    "searches": (BIG + FOREVER.replace("BODY", "{{ 'b' in big }}"), "steps"),
    "empty loops": (FOREVER.replace("BODY", ""), "steps"),
    "shared lists": (grown("'a' * 999", "[ns.x, ns.x]", 99) + "{{ ns.x == ns.x }}", "steps"),
}


@pytest.fixture(scope="module")
def probe():
    with TemplateProbe() as running:
        yield running


@pytest.mark.parametrize("template", ["{{ [" + line + "] }}" for line in EXPRESSIONS] + TEMPLATES, ids=lambda t: t[:40])
def test_renders_as_jinja2(probe, template):
    assert probe.render(template, **VARIABLES) == {"text": _compile_jinja_template(template).render(VARIABLES)}


@pytest.mark.parametrize("template", REFUSED)
def test_refuses_as_jinja2(probe, template):
    with pytest.raises(Exception):  # noqa: B017 (jinja2 lets Python's own errors through)
        _compile_jinja_template(template).render(VARIABLES)
    assert "line 1: " in probe.render(template, **VARIABLES)["error"]


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\r\n{# \n #}\n{% if %}", "line 4: expected an expression"),
        ("{% for x in [1] %}\n\n", "expected 'endfor'"),
        ("{% macro m() %}\n{{ user.name }}{% endmacro %}\n{{ m() }}", "line 2: 'user' is undefined"),
        ("{% macro m() %}\n{{ 1 }}{% endmacro %}\n{{ m() + 1 }}", "line 3: cannot add"),
        ("\n{{ raise_exception('No {system} role') }}", "line 2: No {system} role"),
    ],
)
def test_errors_name_the_line_and_the_cause(probe, template, message):
    assert message in probe.render(template)["error"]


@pytest.mark.parametrize("name", PAST_A_LIMIT)
def test_limits(probe, name):
    template, message = PAST_A_LIMIT[name]
    answer = probe.render(template)
    assert message in answer["error"]
    assert answer["too_large"]


def test_appending_takes_linear_work(probe):
    """Copying at each turn would be far past the limits."""
    assert probe.render(grown("''", "ns.x + 'a' * 100", 20000) + "{{ ns.x | length }}") == {"text": "2000000"}
    assert probe.render(grown("[]", "ns.x + [i]", 20000) + "{{ ns.x | sum }}") == {"text": str(sum(range(20000)))}
