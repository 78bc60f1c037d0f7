"""`estafet chat` and `estafet run-batch`."""

import json
import os
import select
import subprocess
import termios
from contextlib import ExitStack

import psutil
import pytest

from harness import binary, free_port, run, serve, wait_until
from harness.hosts import NoNamespaces, loopback_only
from harness.process import DEADLINE

SHORT = ["--temperature", "0", "--max-tokens", "6"]
SMALL = ["--threads", 1, "--kv-cache-memory-bytes", "64M"]


def said(role, content):
    return {"role": role, "content": content}


def reply_of(server, messages):
    return server.chat(messages, max_tokens=6)["choices"][0]["message"]["content"]


def test_chat_keeps_the_conversation_and_forgets_a_refused_message(reference):
    messages = [said("system", "Be brief."), said("user", "Hello")]
    first = reply_of(reference, messages)
    second = reply_of(reference, [*messages, said("assistant", first), said("user", "Go on")])
    command = [binary(), "chat", "--url", f"{reference.url}/v1", "--system-prompt", "Be brief.", *SHORT]
    lines = f"Hello\n\n{'too long ' * 20000}\nGo on\n".encode()
    result = subprocess.run(command, input=lines, capture_output=True, timeout=DEADLINE, check=False)
    assert result.stdout.decode() == f"{first}\n{second}\n"
    assert result.returncode == 1 and b"the server answered 400" in result.stderr


def test_chat_keeps_its_commands_from_the_model(reference):
    replies = [reply_of(reference, [said("user", text)]) for text in ("/etc/hosts", "One\n\nexit", " /help")]
    lines = b'/help\n/etc/hosts\n/clear\n"""One\n\nexit\n"""\n/CLEAR \n/hlep\n /help\r\nexit\nNever sent\n'
    command = [binary(), "chat", reference.url, "--stats", *SHORT]
    result = subprocess.run(command, input=lines, capture_output=True, timeout=DEADLINE, check=False)
    assert result.stdout.decode() == "".join(f"{reply}\n" for reply in replies)
    assert b"/clear " in result.stderr and b"no command /hlep" in result.stderr
    assert result.stderr.count(b"First token after") == 3


def test_chat_edits_lines_on_a_terminal(reference):
    keyboard, terminal = os.openpty()
    up, left, interrupt, end = "\x1b[A", "\x1b[D", "\x03", "\x04"
    command = ["setsid", "--ctty", binary(), "chat", reference.url, *SHORT]
    env = {"TERM": "xterm", "LC_ALL": "C", "PATH": os.environ["PATH"]}

    def type_after(shown, keys):
        screen = b""
        while shown not in screen:
            assert select.select([keyboard], [], [], DEADLINE)[0], screen
            screen += os.read(keyboard, 1)
        wait_until(lambda: not termios.tcgetattr(terminal)[3] & termios.ICANON, "the editor to take the terminal")
        wait_until(lambda: psutil.Process(chat.pid).status() == psutil.STATUS_SLEEPING, "the editor to wait for a key")
        os.write(keyboard, keys.encode())

    with subprocess.Popen(command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, env=env) as chat:
        try:
            type_after(b"> ", f"Caf!{left}\u00e9\n")
            type_after(b"\n> ", "dropped")
            type_after(b"dropped", interrupt)
            type_after(b"\n> ", f"{up}?\n")
            type_after(b"\n> ", end)
            output = chat.communicate(timeout=DEADLINE)[0]
        finally:
            chat.kill()
            os.close(keyboard)
            os.close(terminal)
    messages = [said("user", "Caf\u00e9!")]
    first = reply_of(reference, messages)
    second = reply_of(reference, [*messages, said("assistant", first), said("user", "Caf\u00e9!?")])
    assert (chat.returncode, output.decode()) == (0, f"{first}\n{second}\n")


def test_chat_takes_a_model_and_serves_it_if_nothing_else_does(tiny_model, reference):
    expected = reply_of(reference, [said("user", "Hi")]) + "\n"

    def chat(model):
        command = [binary(), "chat", model, "-q", "Hi", *SHORT]
        return subprocess.run(command, capture_output=True, timeout=DEADLINE, check=False)

    with ExitStack() as stack:
        try:
            stack.enter_context(loopback_only())
        except NoNamespaces as reason:
            pytest.skip(str(reason))
        alone = chat(tiny_model)
        assert alone.stdout.decode() == expected and b"estafet serve" in alone.stderr
        with serve(tiny_model, "--served-model-name", "team/tiny-0.1B", port=8000):
            assert chat("team/tiny-0.1B").stdout.decode() == expected
            assert b"This server serves 'team/tiny-0.1B'" in chat("team/other").stderr


def test_chat_says_what_it_lacks(tiny_model):
    assert "is a server running there?" in run("chat", f"127.0.0.1:{free_port()}", "-q", "Hi").stderr
    with serve(tiny_model, "--api-key", "k") as server:
        assert "--model-name" in run("chat", f"{server.url}/elsewhere", "--api-key", "k", "-q", "Hi").stderr
        assert "--api-key" in run("chat", server.url, "-q", "Hi").stderr
        assert run("chat", server.url, "-q", "Hi", *SHORT, env={"VLLM_API_KEY": "k"}).returncode == 0


def test_openais_key_goes_only_to_loopback_and_to_the_server_named_for_it(tiny_model):
    with serve(tiny_model, "--api-key", "k") as server:
        # The system reads this as 127.0.0.1, but it is no name that the client knows for loopback.
        stranger = f"http://[::ffff:127.0.0.1]:{server.port}"
        cases = [(server.url, None), (stranger, None), (stranger, f"{stranger}/v1")]
        results = [
            run("chat", url, "-q", "Hi", *SHORT, env={"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": base})
            for url, base in cases
        ]
    assert [result.returncode for result in results] == [0, 1, 0]
    assert "needs the right key" in results[1].stderr


def entry(name, url="/v1/completions", **body):
    body = {"prompt": f"Number {name}", "max_tokens": 5, "temperature": 0, "logprobs": 1, **body}
    return {"custom_id": str(name), "method": "POST", "url": url, "body": body}


def run_batch(model, folder, lines, *flags):
    text = "\r\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    (folder / "in.jsonl").write_text(text, encoding="utf-8-sig")
    (folder / "out.jsonl").write_text("an earlier result\n")
    result = run("run-batch", "-i", folder / "in.jsonl", "-o", folder / "out.jsonl", "--model", model, *SMALL, *flags)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in (folder / "out.jsonl").read_bytes().splitlines()], result.stderr


def test_a_batch_may_name_a_drafting_head_as_its_model(tiny_model, tmp_path):
    layers = json.loads((tiny_model / "config.json").read_text()) | {"num_hidden_layers": 1}
    config = {
        "speculators_model_type": "eagle3",
        "speculators_config": {"verifier": {"name_or_path": str(tiny_model)}},
        "eagle_aux_hidden_state_layer_ids": [0, 2, 3],
        "transformer_layer_config": layers,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (result,), log = run_batch(tmp_path, tmp_path, [entry(1)], "--load-format", "dummy")
    assert result["response"]["status_code"] == 200 and "Drafting with the eagle3 head" in log


def test_a_batch_gets_the_servers_answers_in_order_though_the_queue_is_short(tiny_model, reference, tmp_path):
    entries = [entry(number, max_tokens=1 + number * 7 % 11) for number in range(20)]
    entries.append(entry("chat", "/v1/chat/completions", messages=[said("user", "Hi")], logprobs=True))
    results, log = run_batch(tiny_model, tmp_path, entries, "--max-num-queued-reqs", 2, "--shutdown-timeout", 1)
    assert "--shutdown-timeout has no effect" in log
    assert [(result["custom_id"], result["error"]) for result in results] == [(e["custom_id"], None) for e in entries]
    for sent, result in zip(entries, results, strict=True):
        assert result["response"]["body"]["choices"] == reference.post_ok(sent["url"], sent["body"])["choices"]
    assert "21 of 21 requests done, 0 failed" in log


def test_a_bad_line_fails_alone_with_its_number(tiny_model, tmp_path):
    bad = [
        ('{"custom_id": "cut', "the request"),
        ("[1]", "object"),
        ({**entry(1), "custom_id": 7}, "custom_id"),
        (entry("good"), "the same as on line 1"),
        (entry(2, url="/v1/audio/speech"), "url"),
        (entry(3, stream=True), "streamed"),
        (entry(4, temperature=-1), "temperature"),
        (entry(5, model="other"), "other"),
        ({**entry(6), "body": "text"}, "body"),
    ]
    results, log = run_batch(tiny_model, tmp_path, [entry("good"), "", *(line for line, _ in bad), entry("last")])
    assert [results[index]["response"]["status_code"] for index in (0, -1)] == [200, 200]
    for number, (result, (_, cause)) in enumerate(zip(results[1:-1], bad, strict=True), start=3):
        message = result["error"]["message"]
        assert message.startswith(f"line {number}: ") and cause in message
        assert result["response"]["status_code"] in (400, 404)
    assert "11 of 11 requests done, 9 failed" in log


@pytest.mark.parametrize("layout", ["array", "indented array", "indented objects"])
def test_a_batch_may_be_laid_out_otherwise(tiny_model, reference, tmp_path, layout):
    entries = [entry('a "]}, \\'), 7, entry("[{")]
    indent = 2 if "indented" in layout else None
    lines = [json.dumps(value, indent=indent) for value in ([entries] if "array" in layout else entries)]
    (first, bad, last), log = run_batch(tiny_model, tmp_path, ["", *lines])
    for sent, result in ((entries[0], first), (entries[2], last)):
        assert result["custom_id"] == sent["custom_id"]
        assert result["response"]["body"]["choices"] == reference.post_ok(sent["url"], sent["body"])["choices"]
    assert bad["error"]["message"].startswith("request 2: ") and "3 of 3 requests done, 1 failed" in log


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ("absent", "out", "cannot read"),
        ("in", "in", "overwrite"),
        ("in", "absent/out", "cannot write"),
        ("wide", "out", "save it as UTF-8"),
        ("in", "out", "is not an OpenAI batch file"),
        ("titled", "out", "is not an OpenAI batch file (line 1: the request is not valid JSON"),
        ("cut", "out", "is cut off"),
    ],
)
def test_bad_files_are_reported_before_the_model_loads(tmp_path, source, target, cause):
    (tmp_path / "in").write_text("{}\n")
    (tmp_path / "titled").write_text(f"Requests\n{json.dumps([entry(1)], indent=2)}")
    (tmp_path / "cut").write_text(json.dumps([entry(1), entry(2)])[:-1])
    (tmp_path / "wide").write_text("{}\n", encoding="utf-16")
    result = run("run-batch", tmp_path / "no-model", "-i", tmp_path / source, "-o", tmp_path / target)
    assert result.returncode == 1 and cause in result.stderr
    assert (tmp_path / "in").read_text() == "{}\n"
