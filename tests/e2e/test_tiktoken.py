"""Kimi's tiktoken.model gives the same ids and text as the `tiktoken` library."""

import base64
import json
import random
import shutil

import pytest
import tiktoken

from harness import serve
from harness.mock_hub import MockHub
from harness.tokenizer_probe import assert_answers, generated_texts, run_probe

CAPITALS = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
SMALL_LETTERS = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LEAD, CONTRACTION = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
KIMI = (
    rf"[\p{{Han}}]+|{LEAD}{CAPITALS}*{SMALL_LETTERS}+{CONTRACTION}|{LEAD}{CAPITALS}+{SMALL_LETTERS}*{CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# By their place after the last rank, with whether each is special.
NAMED = {0: ("[BOS]", True), 2: ("<|im_end|>", True), 11: ("<think>", False), 255: ("[PAD]", True)}


def write_files(folder, tokens, **config):
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "tiktoken.model").write_text("".join(lines))
    named = {len(tokens) + at: {"content": text, "special": special} for at, (text, special) in NAMED.items()}
    config = {"tokenizer_class": "TikTokenTokenizer", "added_tokens_decoder": named, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder / "tiktoken.model"


def library_for(tokens):
    special = {text: len(tokens) + at for at, (text, _) in NAMED.items()}
    special[f"<|reserved_token_{len(tokens) + 1}|>"] = len(tokens) + 1
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return tiktoken.Encoding("kimi", pat_str=KIMI, mergeable_ranks=ranks, special_tokens=special)


BYTES = [bytes([byte]) for byte in range(256)]


def test_same_ids_and_text_as_tiktoken(tmp_path):
    # Random stretches of text cross every boundary, and can be cut in several ways or in none.
    rng, corpus = random.Random(1), "".join(generated_texts(1, 300)).encode()
    stretches = (corpus[at : at + rng.randint(2, 6)] for at in rng.choices(range(len(corpus)), k=6000))
    tokens = list(dict.fromkeys([*BYTES, *stretches]))
    library = library_for(tokens)
    cases = [({"decode": [len(tokens) + at for at in (0, 1, 11)], "skip_special": True}, "<think>")]
    for text in generated_texts(2, 600, [*sorted(library.special_tokens_set), "中a文", "漢字。"]):
        ids = library.encode(text, allowed_special="all")
        cases += [({"encode": text, "add_special": True}, ids), ({"decode": ids, "skip_special": False}, text)]
    assert_answers(write_files(tmp_path, tokens), cases)


@pytest.mark.parametrize(
    ("lines", "config", "named"),
    [
        ("YQ== 0\n", {"tokenizer_class": "Other"}, "convert it to a tokenizer.json"),
        ("YQ== 0\nYg== 2\n", {}, "entry 2 "),
        ("YQ== 0\nYg=", {}, "entry 2 "),
        ("Y!== 0\n", {}, "entry 1 "),
        ("YQ== 0\n", {}, "cut short"),
        ("", {}, "empty"),
    ],
)
def test_a_file_is_refused_by_name(tmp_path, lines, config, named):
    path = write_files(tmp_path, BYTES, **config)
    path.write_text(lines)
    [answer] = run_probe(path)
    assert str(path) in answer["error"] and named in answer["error"]


def test_a_checkpoint_without_tokenizer_json_is_downloaded_and_served(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model", ignore=shutil.ignore_patterns("token*", "chat_*"))
    write_files(folder, BYTES, bos_token="[BOS]", chat_template="{{ bos_token }}{{ messages[0].content }}")
    hub = MockHub({path.name: path.read_bytes() for path in folder.iterdir()})
    variables = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"}
    variables |= dict.fromkeys(
        ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"]
    )
    try:
        with serve(hub.repository, "--download-dir", tmp_path / "cache", env=variables) as server:
            reply = server.chat("Hé", max_tokens=1, return_token_ids=True)
    finally:
        hub.close()
    assert reply["prompt_token_ids"] == library_for(BYTES).encode("[BOS]Hé", allowed_special="all")
