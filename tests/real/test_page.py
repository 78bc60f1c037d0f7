"""The page at /, in headless Chromium. With ESTAFET_PAGE_PICTURE=docs/page.png, the last test makes that picture."""

import io
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from harness import ROOT, Server, serve, wait_until
from harness.observing import chromium, request_lines
from harness.packages import PLAYWRIGHT, unpacked
from harness.scripted import THOUGHT, make_scripted_checkpoint

pytestmark = pytest.mark.slow

MARKUP = '<img src=/leak onerror="document.title=1"><script>document.title=2</script> &amp; **not bold**'
TEMPLATE = """\
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
<think>"""


@pytest.fixture(scope="module")
def browser():
    sys.path += [str(unpacked(requirement)) for requirement in PLAYWRIGHT]
    from playwright.sync_api import sync_playwright

    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium(), args=flags)


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    """It thinks, and then answers with MARKUP."""
    return make_scripted_checkpoint(tmp_path_factory.mktemp("scripted"), TEMPLATE, MARKUP)


@contextmanager
def opened(browser, server, **options):
    """The page must raise no error, break no rule of its own policy, and ask only for its own routes."""
    page = browser.new_page(viewport={"width": 1200, "height": 600}, **options)
    page.set_default_timeout(120_000)
    asked, errors = set(), []
    page.on("request", lambda request: asked.add(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: "Failed to load" in message.text or errors.append(message.text))
    try:
        page.goto(server.url)
        yield page
    finally:
        page.close()
    assert not errors
    assert asked <= {f"{server.url}/{path}" for path in ("", "overview", "v1/models", "v1/chat/completions")}


def ask(page, text):
    page.wait_for_selector("#send:enabled")
    page.fill("#draft", text)
    page.press("#draft", "Enter")


def last_reply(page):
    page.wait_for_selector(".reply:last-child:not(.writing)")
    return page.locator(".reply").last


def test_text_stays_text_in_a_chat_through_a_split(browser, scripted_model):
    name = '<b>"model"</b>\\'
    flags = ["--served-model-name", name, "--reasoning-parser", "deepseek_r1", "--split-threshold", 0]
    flags += ["--kv-cache-memory-bytes", "64M", "--threads", 1, "--max-model-len", 1024]
    with Server("up", scripted_model, *flags) as server, opened(browser, server) as page:
        for turn in range(2):
            ask(page, MARKUP)
            reply = last_reply(page)
            assert reply.locator(".reasoning .text").inner_text().strip() == THOUGHT.strip()
            assert reply.locator(".answer").inner_text() == page.locator(".question").last.inner_text() == MARKUP
            line = wait_until(lambda turn=turn: request_lines(server)[turn:])[0]
            assert f"{line['prompt_tokens']} tokens in" in reply.locator(".totals").inner_text()
            assert f"{line['output_tokens']} out" in reply.locator(".totals").inner_text()
            assert reply.locator(".phases .transfer").count() == 1
            page.wait_for_selector("#links .active", state="attached")
        first, second = (int(line["prompt_tokens"]) for line in request_lines(server))
        assert second > first
        assert (page.title(), page.input_value("#model")) == ("Estafet", name)
        assert page.locator("body img, body script, #model b").count() == 0
        assert page.locator("#senders .name").all_inner_texts() == ["prefill-0"]
        page.wait_for_selector("#receivers .cache .kept")
        page.wait_for_selector("#answered:text-is('2')")

        decode = psutil.Process(int(server.wait_for_log(r"Started decode-0 as process (\d+)")[1]))
        away = scripted_model.rename(scripted_model.with_name("away"))  # so that it stays down
        try:
            decode.kill()
            page.wait_for_selector("#receivers .instance.down")
        finally:
            away.rename(scripted_model)
        page.wait_for_selector("#state:text-is('2 of 2 instances up')")


def test_it_shows_nothing_until_it_has_a_key(browser, scripted_model):
    flags = ["--api-key", "clé", "--max-model-len", 256, "--reasoning-parser", "deepseek_r1"]
    with serve(scripted_model, *flags) as server, opened(browser, server) as page:
        for key, note in [("wrong", "sent only to this server"), ("clé", "did not accept")]:
            page.wait_for_selector(f"dialog[open] #key-note:has-text('{note}')")
            assert page.is_hidden("#overview") and page.is_hidden("#model") and page.is_disabled("#send")
            page.fill("#key", key)
            page.press("#key", "Enter")
        too_long = "word " * 1000
        ask(page, too_long)
        assert "256" in last_reply(page).locator(".problem").inner_text()
        assert page.input_value("#draft") == too_long
        ask(page, "Hello")
        assert last_reply(page).locator(".answer").inner_text() == MARKUP
        assert page.locator(".instance .name").all_inner_texts() == ["this server"]
        assert page.evaluate("[localStorage.length, sessionStorage.length, document.cookie]") == [0, 0, ""]

        server.kill()
        page.wait_for_selector("#state:text-is('The server does not answer')")


def test_a_real_model_streams_and_can_be_stopped(browser, real_model):
    def other_client(index):
        text = (ROOT / "LICENSE").read_text().split()
        for turn in itertools.count():
            if done.is_set():
                return
            prompt = " ".join(text[(2 * turn + index) * 60 % 1500 :][:60])
            server.complete(prompt, max_tokens=24, ignore_eos=True, cache_salt=str(turn))

    done = threading.Event()
    flags = ["--prefill", 2, "--decode", 2, "--threads", 1, "--max-model-len", 1024, "--num-gpu-blocks-override", 192]
    flags += ["--override-generation-config", {"temperature": 0}, "--split-threshold", 0]
    with (
        Server("up", real_model, *flags) as server,
        opened(browser, server, device_scale_factor=1.5) as page,
        ThreadPoolExecutor(2) as pool,
    ):
        ask(page, "Write a long story about a relay race.")
        page.wait_for_selector(".reply.writing .answer:not(:empty)")
        page.click("#stop")
        assert "stopped" in last_reply(page).locator(".totals").inner_text()
        page.wait_for_selector("#abandoned:text-is('1')")
        page.click("#new-chat")

        clients = [pool.submit(other_client, index) for index in range(2)]
        try:
            ask(page, "What is the capital of France?")
            assert "Paris" in last_reply(page).locator(".answer").inner_text()
            ask(page, "Describe it in two sentences.")
            assert "reused" in last_reply(page).locator(".totals").inner_text()
            page.wait_for_selector("#links .link:nth-child(2)", state="attached")
            page.wait_for_selector("#links .active", state="attached")
            if path := os.environ.get("ESTAFET_PAGE_PICTURE"):
                save_picture(page, ROOT / path)
        finally:
            done.set()
        for client in clients:
            client.result()


def save_picture(page, path):
    from PIL import Image

    page.wait_for_timeout(20_000)  # for the charts to fill
    page.wait_for_selector("#links .active", state="attached")
    picture = Image.open(io.BytesIO(page.screenshot(animations="disabled"))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1, dither=Image.Dither.NONE).save(path, optimize=True)
