"""The real Codex CLI and Claude Code, set up as docs/agents.md says, against `estafet up` with Qwen3.5's template.

They run in a network namespace that has only loopback, with an empty home and environment, and with telemetry off.
"""

import json
import subprocess
from contextlib import ExitStack

import pytest

from harness import Server
from harness.hosts import NoNamespaces, loopback_only
from harness.packages import CLAUDE_CODE, CODEX, TRL, unpacked
from harness.scripted import ANSWER, make_scripted_checkpoint

pytestmark = pytest.mark.slow

NOTE = "The baton is blue."
CODEX_CONFIG = """\
model = "scripted"
model_provider = "estafet"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.estafet]
name = "Estafet"
base_url = "{url}/v1"
wire_api = "responses"
"""


def events_of(command, home, env):
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", **env}
    done = subprocess.run(
        command, cwd=home / "project", env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=280
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Codex:
    package = CODEX
    call = "<function=exec_command>\n<parameter=cmd>\ncat {note}\n</parameter>\n</function>"

    @staticmethod
    def converse(files, url, home, question):
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
        command = [files / "codex_cli_bin/bin/codex", "exec", "--json", "--skip-git-repo-check", question]
        *events, last = events_of(command, home, {})
        items = {event["item"]["type"]: event["item"] for event in events if event["type"] == "item.completed"}
        assert NOTE in items["command_execution"]["aggregated_output"]
        assert items["agent_message"]["text"] == ANSWER
        return last["usage"]["input_tokens"], last["usage"]["cached_input_tokens"]


class ClaudeCode:
    package = CLAUDE_CODE
    call = "<function=Read>\n<parameter=file_path>\n{note}\n</parameter>\n</function>"

    @staticmethod
    def converse(files, url, home, question):
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": "none", "ANTHROPIC_MODEL": "scripted"}
        env |= {f"ANTHROPIC_DEFAULT_{size}_MODEL": "scripted" for size in ("OPUS", "SONNET", "HAIKU")}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "DISABLE_TELEMETRY": "1"}
        command = [
            files / "claude_agent_sdk/_bundled/claude",
            "-p",
            question,
            "--output-format",
            "stream-json",
            "--verbose",
        ]
        *events, last = events_of(command, home, env)
        assert NOTE in json.dumps([event["message"] for event in events if event["type"] == "user"])
        assert (last["result"], last["num_turns"]) == (ANSWER, 2)
        cached = last["usage"]["cache_read_input_tokens"]
        return last["usage"]["input_tokens"] + cached, cached


@pytest.mark.parametrize("agent", [Codex, ClaudeCode])
def test_a_turn_with_a_tool_call_and_then_a_conversation_that_reuses_the_prompt(agent, tmp_path):
    files = unpacked(agent.package)
    template = (unpacked(TRL) / "trl/chat_templates/qwen3_5_think.jinja").read_text()
    note = tmp_path / "home/project/note.txt"
    note.parent.mkdir(parents=True)
    note.write_text(NOTE)
    call = f"<tool_call>\n{agent.call.format(note=note)}\n</tool_call>"
    model = make_scripted_checkpoint(tmp_path / "model", template, call)
    flags = ["--served-model-name", "scripted", "--enable-prompt-tokens-details", "--kv-cache-memory-bytes", "256M"]

    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except NoNamespaces as reason:
            pytest.skip(str(reason))
        server = stack.enter_context(Server("up", model, *flags, "--threads", 1))
        first, second = (
            agent.converse(files, server.url, tmp_path / "home", question)
            for question in ("What does the note say?", "Read me the note, please.")
        )

    # Each conversation sends its prompt twice, so the usage of both requests is set against half of their tokens.
    computed_first, computed_second = ((total - cached) / (total / 2) for total, cached in (first, second))
    print(f"prompt tokens and cached ones: {first}, then {second}")
    assert computed_first > 0.75 and computed_second < 0.25
