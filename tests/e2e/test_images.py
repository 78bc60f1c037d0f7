"""Images in chats. tests/real/test_image_serving.py has the ranks, the split, the tiers and the GPU."""

import base64
import json
import shutil
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers.image_transforms import convert_to_rgb

from harness import expect_startup_failure, serve, start_all, wait_until
from harness.reference import FLOAT32_TOLERANCE
from harness.split import cached_tokens
from harness.vision import (
    CHAT,
    IMAGE,
    PARTS,
    asking,
    bits,
    by_url,
    content,
    data_url,
    encodings,
    error_against_transformers,
    file_of,
    make_vision_checkpoint,
    opened,
    picture,
)

DETAILS = "--enable-prompt-tokens-details"
PHOTO = file_of(picture(48, 40))
MOST_PIXELS = 100_000
MODEL_CARD = "application/vnd.estafet.model+json"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return cache(lambda name: make_vision_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def server(checkpoint):
    """Qwen leaves a picture of PHOTO's size as it is, so every byte of it counts."""
    flags = [DETAILS, "--limit-mm-per-prompt", {"image": 5}, "--allowed-media-domains", "127.0.0.1"]
    env = {"VLLM_LOGGING_LEVEL": "DEBUG", "VLLM_MAX_IMAGE_PIXELS": MOST_PIXELS, "no_proxy": "*"}
    with serve(checkpoint("qwen3_vl").folder, *flags, env=env | {"VLLM_IMAGE_FETCH_TIMEOUT": 60}) as running:
        yield running


def answer_to(server, *parts, **fields):
    return bits(server.post_ok(CHAT, asking(*parts, **fields)))


def refusal(server, body, path=CHAT):
    response = server.post(path, body)
    assert response.status_code == 400, response.text
    return response.json()["error"]["message"]


@pytest.mark.parametrize("name", ["smolvlm", "gemma3", "qwen3_vl", "qwen3_5"])
def test_a_family_matches_transformers_and_keeps_its_bits(checkpoint, name):
    made = checkpoint(name)
    plain = serve(made.folder, "--dtype", "float32", "--no-enable-prefix-caching")
    chunked = serve(made.folder, "--dtype", "float32", "--max-num-batched-tokens", 13, DETAILS)
    with start_all(plain, chunked):
        assert error_against_transformers(plain, made, PARTS) < FLOAT32_TOLERANCE
        other = [*PARTS[:3], file_of(picture(13, 30, seed=1)), PARTS[4]]
        bodies = [asking(*PARTS, n=2, repetition_penalty=1.3), asking(*other), asking("Only text"), asking(PARTS[3])]
        expected = [bits(plain.post_ok(CHAT, body)) for body in bodies]
        assert expected[0][0] != bits(plain.post_ok(CHAT, asking(*other, repetition_penalty=1.3)))[0]
        with ThreadPoolExecutor(len(bodies)) as pool:
            assert [bits(reply) for reply in pool.map(lambda body: chunked.post_ok(CHAT, body), bodies)] == expected
        again = chunked.post_ok(CHAT, bodies[0])
        assert bits(again) == expected[0]
        assert cached_tokens(again) >= again["usage"]["prompt_tokens"] - 16


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def raw_png(width, height, depth, colour, rows, interlaced=False):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced))
    pixels = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", pixels) + png_chunk(b"IEND", b"")


def files_as_people_save_them():
    rgb, rgba = picture(48, 40), picture(48, 40, mode="RGBA")
    for orientation in range(10):
        yield f"jpeg turned by {orientation}", file_of(rgb, "JPEG", exif=turned(orientation))
    for kind in ("PNG", "WEBP"):
        yield f"{kind} turned", file_of(rgb, kind, exif=turned(6))
        yield f"{kind} with alpha", file_of(rgba, kind)
        yield f"{kind} animated", file_of(rgb, kind, save_all=True, append_images=[picture(48, 40, seed=1)])
    for mode in ("1", "L", "LA", "P"):
        yield f"png of mode {mode}", file_of(picture(48, 40, mode=mode))
    for mode in ("L", "CMYK"):
        yield f"jpeg of mode {mode}", file_of(picture(48, 40, mode=mode), "JPEG")
    yield "palette with alpha", file_of(picture(48, 40, mode="P"), transparency=bytes(range(256)))
    yield "one clear colour", file_of(rgb, transparency=rgb.getpixel((3, 3)))
    yield "lossless webp", file_of(rgba, "WEBP", lossless=True)
    yield "progressive jpeg", file_of(rgb, "JPEG", progressive=True, subsampling=0)
    yield "jpeg with a trailer", file_of(rgb, "JPEG") + b"a phone's video"
    yield "png with a gamma", PHOTO[:33] + png_chunk(b"gAMA", struct.pack(">I", 100_000)) + PHOTO[33:]
    yield "png turned at its end", PHOTO[:-12] + png_chunk(b"eXIf", turned(8).tobytes()[6:]) + PHOTO[-12:]
    yield "png without its end", PHOTO[:-12]
    values = np.asarray(rgb)
    yield "png of 16 bits", raw_png(48, 40, 16, 2, (values.astype(int) * 256 + 200).astype(">u2"))
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    yield "interlaced png", raw_png(48, 40, 8, 2, [row for y, x, h, w in passes for row in values[y::h, x::w]], True)


def test_files_give_the_pixels_that_transformers_sees(server):
    for name, file in files_as_people_save_them():
        plain = file_of(Image.fromarray(convert_to_rgb(opened(file), return_numpy=True)))
        assert answer_to(server, file, max_tokens=1) == answer_to(server, plain, max_tokens=1), name


@pytest.mark.parametrize(("width", "height"), [(301, 199), (20, 44), (3, 5), (52, 36), (70, 130), (9, 1700), (1700, 9)])
def test_resizing_gives_the_bytes_of_pillow(server, width, height):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

    size = smart_resize(height, width, 8, 1024, 4096)[::-1]
    resized = file_of(picture(width, height).resize(size, Image.Resampling.BICUBIC))
    as_it_is = {"min_pixels": 1, "max_pixels": MOST_PIXELS}
    assert answer_to(server, file_of(picture(width, height))) == answer_to(
        server, resized, mm_processor_kwargs=as_it_is
    )


def test_an_image_is_encoded_once_and_never_confused(server):
    first = picture(48, 40, seed=5)
    second = first.copy()
    second.putpixel((47, 39), tuple(255 - level for level in first.getpixel((47, 39))))
    before, question = "A relay race is run by a team. Each runner carries the baton. ", PARTS[4]

    def ask(*parts, **fields):
        return server.post_ok(CHAT, asking(*parts, question, **fields))

    start = encodings(server)
    cold = ask(before, file_of(first))
    image_start = cold["prompt_token_ids"].index(IMAGE)
    assert cached_tokens(ask(before, file_of(first, "WEBP", lossless=True))) >= image_start + 30
    ask("Other text", file_of(first))
    changed = ask(before, file_of(second))
    assert cached_tokens(changed) == image_start // 16 * 16 > 0
    assert bits(changed) != bits(cold)
    # Neither the same tokens without a picture nor another tenant finds its KV.
    assert cached_tokens(server.complete(cold["prompt_token_ids"])) <= image_start
    assert cached_tokens(ask(before, file_of(first), cache_salt="other")) == 0
    wait_until(lambda: encodings(server) >= start + 3, "the log")
    assert encodings(server) == start + 3


def test_the_three_apis_take_the_same_image(server):
    sampling = {"temperature": 1, "seed": 3, "ignore_eos": True}
    chat = server.chat([{"role": "user", "content": content("See ", PHOTO)}], max_tokens=12, **sampling)
    text, tokens = chat["choices"][0]["message"]["content"], chat["usage"]["prompt_tokens"]
    parts = [{"type": "input_text", "text": "See "}, {"type": "input_image", "image_url": data_url(PHOTO)}]
    body = {"input": [{"role": "user", "content": parts}], "max_output_tokens": 12}
    assert server.post_ok("/v1/responses", body | sampling)["output"][0]["content"][0]["text"] == text
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(PHOTO).decode()}
    block = {"type": "image", "source": source}
    body = {"messages": [{"role": "user", "content": [{"type": "text", "text": "See "}, block]}], "max_tokens": 12}
    assert server.post_ok("/v1/messages", body | sampling)["content"][0]["text"] == text
    assert server.post_ok("/v1/messages/count_tokens", body)["input_tokens"] == tokens
    assert server.post_ok("/tokenize", asking("See ", PHOTO))["count"] == tokens

    # This template knows no tools, so the result becomes the user's text.
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "look", "input": {}}]}
    counts = []
    for result in ([block], [block, block]):
        turn = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": result}]}
        body = {"messages": [{"role": "user", "content": "Look"}, call, turn]}
        counts.append(server.post_ok("/v1/messages/count_tokens", body)["input_tokens"])
    assert counts[1] - counts[0] >= 32


def test_images_keep_their_places_in_any_chat(server):
    def image_tokens(messages, **fields):
        return server.post_ok(CHAT, asking(messages=messages, **fields))["prompt_token_ids"].count(IMAGE)

    user, system = ({"role": role, "content": content(PHOTO, "Hello")} for role in ("user", "system"))
    assert image_tokens([system, user]) == 60
    assert image_tokens([{"role": "user", "content": content("<|image_pad|>", PHOTO, "<|vision_end|>")}]) == 30
    assert "only if it comes first" in refusal(server, asking(messages=[user, system]))
    whole = server.post_ok(CHAT, asking(messages=[user, user]))["prompt_token_ids"]
    for side in ("left", "right"):
        kept = {"truncate_prompt_tokens": len(whole) - 25, "truncation_side": side}
        assert image_tokens([user, user], **kept) == 30


def test_base64_may_be_written_as_people_write_it(server):
    file = PHOTO + b"\xfb\xff" * 3 + b"." * ((1 - len(PHOTO)) % 3)
    text = base64.b64encode(file).decode()
    spellings = [base64.encodebytes(file).decode(), base64.urlsafe_b64encode(file).decode().rstrip("=")]
    for spelling in [*spellings, text.replace("+", "%2B").replace("=", "%3d")]:
        assert answer_to(server, by_url(f"DATA:image/jpg;charset=utf-8;base64,{spelling}")) == answer_to(server, PHOTO)
    assert answer_to(server, {"image_url": data_url(PHOTO)}) == answer_to(server, PHOTO)


def test_bad_images_are_refused_with_their_cause(server):
    jpeg, webp = file_of(picture(48, 40), "JPEG"), file_of(picture(48, 40), "WEBP")
    large = file_of(Image.new("1", (316, 316)))
    cases = [
        ([PHOTO[:-200]], "cut short"),
        ([PHOTO[:20]], "cut short"),
        ([jpeg[:-200]], "cut short"),
        ([jpeg[:4] + bytes(100)], "JPEG"),
        ([webp[:-50]], "WebP"),
        ([b""], "is empty"),
        ([file_of(picture(8, 8), "GIF")], "is a GIF file; send a PNG, JPEG or WebP"),
        ([b"<html>"], "web page"),
        # These have no pixels to decode, so only their headers can have been read.
        ([raw_png(60_000, 60_000, 8, 2, [])], "VLLM_MAX_IMAGE_PIXELS"),
        ([raw_png(70_000, 1, 8, 2, [])], "limit for a side"),
        ([raw_png(300, 1, 8, 2, [])], "200 times"),
        ([PHOTO[:-200], *[large] * 4, PHOTO], "--limit-mm-per-prompt allows 5"),
        ([PHOTO[:-200], *[large] * 4], "4 times VLLM_MAX_IMAGE_PIXELS"),
        ([by_url("data:image/png;base64,a*cd")], "messages[0].content[0].image_url.url is not valid base64"),
        ([by_url("data:image/png,abcd")], "must have the form"),
        ([by_url("file:///picture.png")], "must be a data: URL"),
        ([{"type": "image_url"}], "image_url"),
        ([{"type": "video_url", "video_url": {"url": "data:,"}}], "only text and images"),
    ]
    for parts, cause in cases:
        assert cause in refusal(server, asking(*parts))
    huge = {"min_pixels": 1 << 24}
    assert "maximum context length" in refusal(server, asking(PHOTO[:-200], mm_processor_kwargs=huge))
    assert "mm_processor_kwargs: fps" in refusal(server, asking(PHOTO, mm_processor_kwargs={"fps": 2}))
    stored = [{"role": "user", "content": [{"type": "input_image", "file_id": "a"}]}]
    assert "file_id" in refusal(server, {"input": stored}, "/v1/responses")


class Site(ThreadingHTTPServer):
    """Serves PHOTO on loopback. As `localhost` it is a host that the server does not allow."""

    def __init__(self):
        self.paths = []
        self.may_answer = threading.Event()
        super().__init__(("127.0.0.1", 0), SiteHandler)

    def url(self, path, host="127.0.0.1"):
        return f"http://{host}:{self.server_port}{path}"


class SiteHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        moves = {"/moved": "/photo", "/loop": "/loop", "/away": self.server.url("/secret", "localhost")}
        moves["/file"] = "file:///picture.png"
        if self.path == "/slow":
            self.server.may_answer.wait()
        self.send_response(302 if self.path in moves else 404 if self.path == "/missing" else 200)
        if self.path in moves:
            self.send_header("Location", moves[self.path])
        self.send_header("Content-Length", str(1 << 30 if self.path == "/huge" else len(PHOTO)))
        self.end_headers()
        self.wfile.write(PHOTO)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.may_answer.set()
        running.shutdown()


def test_only_listed_hosts_are_asked(server, site):
    for path in ("/photo", "/moved", "/a%20photo?of=é t"):
        assert answer_to(server, by_url(site.url(path))) == answer_to(server, PHOTO)
    assert site.paths[-1].startswith("/a%20photo?of=%")
    causes = {
        site.url("/secret", "localhost"): "is on the host localhost, which --allowed-media-domains does not list",
        site.url("/secret", "127.0.0.1@localhost"): "is on the host localhost",
        site.url("/away"): "redirects to the host localhost",
        site.url("/file"): "redirects to something other than",
        site.url("/loop"): "redirects more than",
        site.url("/missing"): "HTTP status 404",
        site.url("/huge"): "is larger than",
    }
    for url, cause in causes.items():
        assert cause in refusal(server, asking(by_url(url)))
    assert "/secret" not in site.paths


def test_slow_hosts_hold_up_no_other_request(server, site):
    with ThreadPoolExecutor(6) as pool:
        waiting = [pool.submit(answer_to, server, by_url(site.url("/slow"))) for _ in range(6)]
        wait_until(lambda: len(site.paths) == 6, "all fetches to start")
        expected = answer_to(server, PHOTO)
        site.may_answer.set()
        assert [reply.result() for reply in waiting] == [expected] * 6


def test_fetching_is_off_by_default_and_has_a_time_limit(checkpoint, site):
    folder = checkpoint("smolvlm").folder
    env = {"VLLM_IMAGE_FETCH_TIMEOUT": 0.2, "no_proxy": "*"}
    with start_all(serve(folder), serve(folder, "--allowed-media-domains", "127.0.0.1", env=env)) as (closed, open_):
        assert "--allowed-media-domains" in refusal(closed, asking(by_url(site.url("/photo"))))
        assert not site.paths
        assert "VLLM_IMAGE_FETCH_TIMEOUT" in refusal(open_, asking(by_url(site.url("/slow"))))
    expect_startup_failure(serve(folder, "--allowed-media-domains", "http://127.0.0.1/"), "is not a host")
    expect_startup_failure(serve(folder, "--mm-processor-kwargs", {"max_pixels": 9}), "max_pixels")


def test_text_is_served_alike_whatever_keeps_the_tower_from_running(checkpoint, server, tmp_path):
    folder = checkpoint("qwen3_vl").folder
    no_processor, no_tower, other_tower = (shutil.copytree(folder, tmp_path / name) for name in "abc")
    (no_processor / "preprocessor_config.json").unlink()
    tensors = load_file(folder / "model.safetensors")
    save_file({name: it for name, it in tensors.items() if "visual" not in name}, no_tower / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config["vision_config"]["hidden_act"] = "quick_gelu"
    (other_tower / "config.json").write_text(json.dumps(config))
    causes = {
        serve(folder, "--language-model-only"): "--language-model-only",
        serve(no_processor): "no preprocessor_config.json",
        serve(no_tower): "visual.patch_embed.proj.weight",
        serve(other_tower): "quick_gelu",
    }

    def weights_of(instance):
        return instance.get("/health", headers={"Accept": MODEL_CARD}).json()["weights"]

    with start_all(*causes):
        for text_only, cause in causes.items():
            assert answer_to(text_only, "Hello") == answer_to(server, "Hello")
            assert weights_of(text_only) == weights_of(server)
            assert cause in refusal(text_only, asking(PHOTO)) + text_only.log
