"""Every flag of the pinned release of `vllm serve` works, says that it has no effect, or is refused with a reason."""

import re
from dataclasses import dataclass

import pytest

from harness import run, serve, start_all
from harness.packages import VLLM, unpacked
from vllm_source import serve_flags

PLACEHOLDERS = {"nothing": "", "words": r"TEXT\.\.\.|.*\|.*", "object": "JSON", "word": ".+"}
SAMPLES = {"nothing": [], "word": ["7"], "words": ["7", "8"], "object": [{"some_key": 7}]}
CHOICES = {"--scheduling-policy": ["priority"], "--config-format": ["hf"]}
# To lose one of these would change an answer, or let in what the operator keeps out.
NEVER_IGNORED = """
    api-key ssl-certfile ssl-cert-reqs allowed-origins middleware uds device-ids max-tokenize-tokens max-logprobs
    max-num-queued-tokens h11-max-header-count tokens-only logits-processors masked-token-ids watermark-config
    logprobs-mode hf-overrides hf-config-path disable-sliding-window quantization-config kv-cache-dtype-skip-layers
    exclude-tools-when-tool-choice-none tool-strict-level tool-server reasoning-config reasoning-effort-map
    response-role return-tokens-as-token-ids lora-modules lora-target-modules default-mm-loras pooler-config convert
    media-io-kwargs model-class-overrides worker-cls io-processor-plugin override-generation-config
""".split()  # noqa: SIM905


@dataclass(frozen=True)
class Described:
    spellings: list[str]
    placeholder: str
    text: str


@pytest.fixture(scope="module")
def theirs():
    flags = serve_flags(unpacked(VLLM) / "vllm")
    assert len(flags) > 340, "the release declares its flags in another way"
    return flags


@pytest.fixture(scope="module")
def ours():
    text = run("serve", "--help=all").stdout
    entries = re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*) ?(.*)\n((?:      .*\n)+)", text, re.M)
    described = [Described(names.split(", "), value, " ".join(about.split())) for names, value, about in entries]
    return {spelling: flag for flag in described for spelling in flag.spellings}


def with_verdict(theirs, ours, verdict):
    """Each flag's arguments, and its reason."""
    for flag in theirs:
        name = flag.spellings[0]
        if match := re.fullmatch(rf"{verdict}: (.+?)( \(default: .*\))?", ours[name].text):
            yield [name, *CHOICES.get(name, SAMPLES[flag.takes])], match[1]


def test_every_spelling_is_known_and_takes_what_it_does_in_vllm(theirs, ours):
    assert [spelling for flag in theirs for spelling in flag.spellings if spelling not in ours] == []
    assert [f for f in theirs if not re.fullmatch(PLACEHOLDERS[f.takes], ours[f.spellings[0]].placeholder)] == []


def test_what_matters_is_never_ignored(ours):
    assert [name for name in NEVER_IGNORED if ours[f"--{name}"].text.startswith("No effect")] == []


def test_all_the_ignored_flags_say_so_and_change_no_answer(theirs, ours, tiny_model):
    ignored = list(with_verdict(theirs, ours, "No effect"))
    assert len(ignored) > 100
    arguments = [word for words, _ in ignored for word in words]
    with start_all(serve(tiny_model), serve(tiny_model, *arguments)) as (plain, flagged):
        for (name, *_), reason in ignored:
            assert f"{name} has no effect: {reason}" in flagged.log
        first, second = (server.chat("Hello", max_tokens=8, logprobs=True)["choices"] for server in (plain, flagged))
        assert first == second


def test_each_refused_flag_stops_start_up_with_its_reason(theirs, ours):
    refused = list(with_verdict(theirs, ours, "Not supported"))
    assert len(refused) > 20
    for words, reason in refused:
        result = run("serve", *words)
        assert result.returncode == 1
        assert re.search(rf"{words[0]}( 7)? is not supported: {re.escape(reason)}", result.stderr), result.stderr
