"""Downloads, against a mock hub on loopback."""

import json
import re
import subprocess
import sys

import pytest

from harness import Server, expect_startup_failure, serve, wait_until
from harness.mock_hub import MockHub
from make_tiny_checkpoint import make_checkpoint

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
CACHED = "hub/models--team--tiny"
UNSET = dict.fromkeys(
    ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"]
    + ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_PROGRESS_BARS", "HF_HUB_DISABLE_IMPLICIT_TOKEN"]
)


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def hub(tiny_model):
    hub = MockHub(files_of(tiny_model))
    yield hub
    hub.close()


@pytest.fixture
def home(tmp_path):
    return tmp_path / "home"


@pytest.fixture
def variables(hub, home):
    return {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "no_proxy": "127.0.0.1"}


@pytest.fixture
def server(hub, variables):
    return lambda *flags, model=hub.repository, **env: serve(model, *flags, env=UNSET | variables | env)


def start(server):
    """Returns the log of a server that started and answered."""
    with server:
        assert server.chat("Hello", max_tokens=2, ignore_eos=True)["usage"]["completion_tokens"] == 2
        return server.log


def snapshot(hub, home):
    return files_of(home / CACHED / "snapshots" / hub.commit)


def run_huggingface_hub(variables, code):
    command = [sys.executable, "-c", f"import huggingface_hub as hf\n{code}"]
    env = variables | {"HF_HUB_DISABLE_TELEMETRY": "1"}
    return subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout


def test_a_second_start_downloads_nothing(hub, home, server):
    assert f"Downloading {WEIGHTS}" in start(server())
    assert snapshot(hub, home) == hub.files
    hub.requests.clear()
    start(server())
    assert [(request.method, request.name) for request in hub.requests] == [("HEAD", "config.json")]


def test_huggingface_hub_reads_our_cache(hub, server, variables):
    start(server())
    code = f"""
assert not hf.scan_cache_dir().warnings
assert hf.try_to_load_from_cache("{hub.repository}", "chat_template.jinja") is hf._CACHED_NO_EXIST
print(open(hf.hf_hub_download("{hub.repository}", "config.json", local_files_only=True)).read(), end="")"""
    assert run_huggingface_hub(variables, code) == hub.files["config.json"]


def test_we_read_huggingface_hubs_cache(hub, server, variables):
    run_huggingface_hub(variables, f"for name in {list(hub.files)}: hf.hf_hub_download('{hub.repository}', name)")
    hub.requests.clear()
    start(server(HF_HUB_OFFLINE="1"))
    assert not hub.requests
    assert "Downloading" not in start(server())


def test_shards_come_from_the_index(hub, home, server, tmp_path):
    hub.files = files_of(make_checkpoint(tmp_path / "sharded", shards=3, spelling="save_pretrained"))
    start(server())
    assert snapshot(hub, home) == hub.files


@pytest.mark.parametrize("name", ["generation_config.json", "tokenizer_config.json"])
@pytest.mark.parametrize("refusal", [(401, {}), (403, {}), (404, {"X-Error-Code": "RepoNotFound"})], ids=str)
def test_only_not_found_means_that_a_file_is_absent(hub, server, name, refusal):
    hub.missing = refusal
    hub.files |= {"hf_quant_config.json": b"{}", "modules.json": b"[]"}  # or they would be the first to be refused
    hub.files |= {"sentence_bert_config.json": b"{}", "config_sentence_transformers.json": b"{}"}
    del hub.files[name]
    expect_startup_failure(server(), name, f"HTTP {refusal[0]}")


def test_an_exhausted_quota_is_waited_for(hub, server):
    hub.faults[WEIGHTS] = [(429, {"RateLimit": '"resolvers";r=5;t=99'}), (429, {"RateLimit": '"resolvers"; r=0; t=1'})]
    assert re.findall(r"trying again in (\S+) s", start(server())) == ["0.25", "2"]


def test_a_mirror_may_lack_optional_files(hub, home, server):
    hub.missing = (404, {})
    del hub.files["generation_config.json"]
    start(server())
    assert not (home / CACHED / ".no_exist").exists()


@pytest.mark.parametrize(
    ("variable", "cache"),
    [("HF_HUB_CACHE", "."), ("HUGGINGFACE_HUB_CACHE", "."), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_cache_variables(server, tmp_path, variable, cache):
    start(server(HF_HOME=None, HOME=tmp_path / "user", **{variable: tmp_path}))
    assert (tmp_path / cache / "models--team--tiny/refs/main").exists()


def test_a_revision_with_slashes(hub, home, server):
    hub.revisions = {"refs/pr/1"}
    start(server("--revision", "refs/pr/1"))
    assert (home / CACHED / "refs/refs/pr/1").read_text() == hub.commit
    start(server("--revision", hub.commit, HF_HUB_OFFLINE="1"))


def test_a_new_commit_fetches_only_what_changed(hub, home, server):
    start(server())
    hub.commit = "d1" * 20
    hub.files["config.json"] += b"\n"
    start(server())
    assert snapshot(hub, home) == hub.files
    assert (home / CACHED / "refs/main").read_text() == hub.commit
    assert len(hub.downloads(WEIGHTS)) == 1


def test_dummy_weights_need_only_the_configuration(hub, home, server):
    with server("--load-format", "dummy", "--skip-tokenizer-init"):
        assert set(snapshot(hub, home)) == {"config.json", "generation_config.json"}
    expect_startup_failure(server("--skip-tokenizer-init", HF_HUB_OFFLINE="1"), WEIGHTS, "HF_HUB_OFFLINE")


def test_an_unsupported_quantisation_is_refused_before_its_weights_are_fetched(hub, server):
    hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "INT8_SQ"}}'
    expect_startup_failure(server(), "hf_quant_config.json", "INT8_SQ")
    assert not hub.downloads(WEIGHTS)


def test_an_unsupported_model_is_refused_before_its_weights_are_fetched(hub, server):
    hub.files["config.json"] = hub.files["config.json"].replace(b"LlamaForCausalLM", b"OtherForCausalLM")
    expect_startup_failure(server(), "OtherForCausalLM")
    assert not hub.downloads(WEIGHTS)


@pytest.mark.parametrize("command", ["serve", "up"])
def test_a_drafter_that_cannot_run_is_refused_before_the_weights_are_fetched(hub, variables, command):
    flags = ["--speculative-config", '{"method": "mtp"}']
    expect_startup_failure(Server(command, hub.repository, *flags, env=UNSET | variables), "mtp")
    assert not hub.downloads(WEIGHTS)


@pytest.mark.parametrize(
    ("faults", "requests"),
    [([503], 2), (["cut", "no-range"], 2), (["cut", 416], 3), (["corrupt"], 2), (["cut"] * 6, 7)],
    ids=str,
)
def test_recovers_from(hub, home, server, faults, requests):
    hub.faults[WEIGHTS] = list(faults)
    start(server())
    assert len(hub.downloads(WEIGHTS)) == requests
    assert snapshot(hub, home) == hub.files


def test_a_stalled_download_is_tried_again(hub, server):
    hub.faults[WEIGHTS] = ["hold"]
    assert "trying again" in start(server(HF_HUB_DOWNLOAD_TIMEOUT="1"))


def test_the_next_start_resumes(hub, home, server):
    hub.faults[WEIGHTS] = ["cut", 400]
    expect_startup_failure(server(), WEIGHTS, "HTTP 400")
    start(server())
    assert hub.downloads(WEIGHTS)[-1]["Range"] == f"bytes={len(hub.files[WEIGHTS]) // 2}-"
    assert snapshot(hub, home) == hub.files


@pytest.mark.parametrize("name", ["tokenizer.json", WEIGHTS])
@pytest.mark.parametrize(("fault", "text"), [("corrupt", "checksum"), ("overlong", "announced")])
def test_a_damaged_file_never_enters_the_cache(hub, home, server, name, fault, text):
    hub.faults[name] = [fault] * 2
    expect_startup_failure(server(), name, text)
    assert not (home / CACHED / "blobs" / hub.etag(name)).exists()


def test_two_servers_share_one_download(hub, server):
    hub.faults[WEIGHTS] = ["hold"]
    first, second = server(), server()
    try:
        first.launch()
        wait_until(lambda: hub.downloads(WEIGHTS))
        second.launch()
        second.wait_for_log("Waiting for another process")
        hub.released.set()
        first.wait_ready()
        second.wait_ready()
    finally:
        first.close()
        second.close()
    assert len(hub.downloads(WEIGHTS)) == 1


def test_the_cache_serves_when_the_hub_is_down(hub, server):
    start(server())
    hub.close()
    assert start(server()).count("Using the cached copy") == 1
    expect_startup_failure(server(model="team/other"), "team/other", "cannot be reached")


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, home, server, source):
    hub.gated_by = "made-up-token"
    expect_startup_failure(server(), "gated", "HF_TOKEN")
    if source == "file":
        home.mkdir(exist_ok=True)
        (home / "token").write_bytes(b"made-up-token\r\n")
    log = start(server(HF_TOKEN=hub.gated_by if source == "variable" else None))
    assert hub.gated_by not in log
    assert ["Authorization" in headers for headers in hub.downloads(WEIGHTS)] == [False]


def test_what_is_missing_is_named(hub, server):
    expect_startup_failure(server(model="team/tinny"), "team/tinny", "neither a folder nor a model")
    expect_startup_failure(server("--revision", "v9"), "no revision v9")
    expect_startup_failure(server(HF_HUB_OFFLINE="1"), "not in the cache", "HF_HUB_OFFLINE")
    expect_startup_failure(server(HF_HUB_ETAG_TIMEOUT="soon"), "HF_HUB_ETAG_TIMEOUT")
    del hub.files[WEIGHTS]
    expect_startup_failure(server(), WEIGHTS, "other weight formats")


def test_a_cache_that_cannot_be_written(home, server):
    home.write_text("a file, not a folder")
    expect_startup_failure(server(), str(home), "HF_HOME")


def test_names_from_the_user_stay_inside_the_cache(hub, server):
    for model in ("../tiny", "team/../tiny", "team/tiny?x", "team//tiny"):
        expect_startup_failure(server(model=model), "neither a folder")
    expect_startup_failure(server("--revision", "../../main"), "--revision")
    assert not hub.requests


def test_names_from_the_hub_stay_inside_the_cache(hub, home, server, tmp_path):
    hub.commit = "../../../../commit"
    expect_startup_failure(server(), "no valid commit")

    hub.commit = "c0" * 20
    hub.etags["config.json"] = "../../../../etag"
    hub.files["../../../../../shard"] = hub.files.pop(WEIGHTS)
    hub.files[INDEX] = json.dumps({"weight_map": {"lm_head.weight": "../../../../../shard"}}).encode()
    expect_startup_failure(server(), INDEX, "inside the checkpoint")
    assert list(tmp_path.iterdir()) == [home]
