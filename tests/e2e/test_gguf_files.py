"""Finding a GGUF model: in several parts, and on the hub."""

import re
import shutil

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from format_support import SMALL, prompt_logprobs
from harness import expect_startup_failure, serve, start_all
from harness.gguf_files import convert
from harness.mock_hub import MockHub
from make_tiny_checkpoint import make_checkpoint

PARTS = [f"tiny-UD-Q8_0-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The factors of its rope are in a tensor, and its embeddings are far larger than a header."""
    overrides = SMALL | {"vocab_size": 8192}
    return make_checkpoint(tmp_path_factory.mktemp("original"), variant="llama3", config_overrides=overrides)


@pytest.fixture(scope="module")
def whole(original, tmp_path_factory):
    return convert(original, tmp_path_factory.mktemp("whole") / "tiny.gguf", Type.Q8_0)


@pytest.fixture(scope="module")
def parts(original, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    convert(original, folder / "tiny-UD-Q8_0.gguf", Type.Q8_0, split_max_tensors=12, small_first_shard=True)
    assert sorted(path.name for path in folder.iterdir()) == PARTS
    return folder


@pytest.fixture(scope="module")
def expected(whole):
    with serve(whole) as server:
        return prompt_logprobs(server).tolist()


@pytest.fixture
def hub():
    hub = MockHub({})
    yield hub
    hub.close()


@pytest.fixture
def env(hub, tmp_path):
    settings = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "HF_HUB_CACHE": None, "HF_HUB_OFFLINE": None}
    return settings | {"no_proxy": "127.0.0.1"}


def whole_downloads(hub, name):
    return sum("Range" not in headers for headers in hub.downloads(name))


def test_any_part_or_the_folder_names_the_model(parts, expected, tmp_path):
    folder = shutil.copytree(parts, tmp_path / "copy")
    (folder / "mmproj-F16.gguf").touch()
    with start_all(serve(folder), serve(folder / PARTS[2])) as servers:
        assert [prompt_logprobs(server).tolist() for server in servers] == [expected] * 2


def test_parts_that_do_not_belong_together(parts, tmp_path):
    folder = shutil.copytree(parts, tmp_path / "copy")
    expect_startup_failure(serve(shutil.copy(folder / PARTS[0], tmp_path / "renamed.gguf")), "must keep their names")
    (folder / PARTS[2]).rename(folder / PARTS[1])
    expect_startup_failure(serve(folder), PARTS[1], "split.no")
    shutil.copy(parts / PARTS[1], folder)
    expect_startup_failure(serve(folder), PARTS[2], "No such file")


def test_parts_in_a_subfolder_of_the_hub(hub, env, parts, expected):
    hub.files |= {f"UD-Q8_0/{name}": (parts / name).read_bytes() for name in PARTS}
    hub.files |= dict.fromkeys(["mmproj-Q8_0.gguf", "tiny-Q8_0_L.gguf", "a-F16.gguf", "b-F16.gguf"], b"")
    hub.faults[f"UD-Q8_0/{PARTS[0]}"] = ["cut", "no-range"]
    for name, offline in [("team/tiny:q8_0", None), ("team/tiny:UD-Q8_0", 1), (f"team/tiny/UD-Q8_0/{PARTS[1]}", 1)]:
        with serve(name, env=env | {"HF_HUB_OFFLINE": offline}) as server:
            assert prompt_logprobs(server).tolist() == expected
    assert [whole_downloads(hub, f"UD-Q8_0/{name}") for name in PARTS] == [1, 1, 1]
    expect_startup_failure(serve("team/tiny:Q4_0", env=env), "Q4_0", "tiny-Q8_0_L.gguf")
    expect_startup_failure(serve("team/tiny:F16", env=env), "a-F16.gguf, b-F16.gguf")


def test_a_mirror_that_lists_no_files(hub, env, whole, expected):
    hub.lists_files = False
    hub.files["tiny.Q8_0.gguf"] = whole.read_bytes()
    with serve("team/tiny:Q8_0", env=env) as server:
        assert prompt_logprobs(server).tolist() == expected
    expect_startup_failure(serve("team/tiny:Q4_0", env=env), "tiny-Q4_0.gguf")
    expect_startup_failure(serve("team/tiny", env=env), "team/tiny/FILE.gguf")


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"metadata": {"general.architecture": "rwkv7"}}, "rwkv7"),
        ({"pre": "viking"}, "viking"),
        ({"tensors": {"blk.1.ffn_up.weight": (np.zeros((160, 110), np.uint8), Type.IQ3_S)}}, "IQ3_S"),
        ({"tensors": {"blk.1.ffn_up.weight": None}}, "blk.1.ffn_up.weight"),
    ],
)
def test_a_model_is_refused_from_its_header(hub, env, original, tmp_path, change, text):
    hub.files["a.gguf"] = convert(original, tmp_path / "a.gguf", Type.F32, **change).read_bytes()
    expect_startup_failure(serve("team/tiny/a.gguf", env=env), "team/tiny/a.gguf", text)
    assert whole_downloads(hub, "a.gguf") == 0
    ranges = [re.fullmatch(r"bytes=(\d+)-(\d+)", headers["Range"]).groups() for headers in hub.downloads("a.gguf")]
    assert sum(int(last) - int(first) for first, last in ranges) < len(hub.files["a.gguf"]) / 3
