"""WordPiece and Unigram tokenizers give the same ids and text as the `tokenizers` library."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer

from harness.tokenizer_probe import (
    assert_answers,
    assert_same_as_library,
    assert_same_vocabulary,
    generated_texts,
    run_probe,
)

SPECIAL = ["<unk>", "<s>", "</s>"]
TRAINING = {"vocab_size": 900, "special_tokens": SPECIAL, "show_progress": False}
TEXTS = generated_texts(3, 400, [*SPECIAL, "a" * 101, "do not", "0" * 13, "###"])


def check(tokenizer, folder, decode=True):
    tokenizer.save(str(folder / "tokenizer.json"))
    assert_same_vocabulary(folder / "tokenizer.json")
    assert_same_as_library(folder / "tokenizer.json", TEXTS, decode=decode)


@pytest.mark.parametrize(
    "rules",
    [{}, {"lowercase": False}, {"clean_text": False, "handle_chinese_chars": False, "strip_accents": False}],
    ids=["uncased", "cased", "bare"],
)
def test_word_piece(tmp_path, rules):
    tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
    tokenizer.normalizer = normalizers.BertNormalizer(**rules)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    tokenizer.decoder = decoders.WordPiece()
    tokenizer.train_from_iterator(generated_texts(0, 100), trainers.WordPieceTrainer(**TRAINING))
    check(tokenizer, tmp_path)


@pytest.mark.parametrize("byte_fallback", [False, True])
def test_unigram(tmp_path, byte_fallback):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.NFKC()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.train_from_iterator(generated_texts(0, 100), trainers.UnigramTrainer(unk_token="<unk>", **TRAINING))
    pieces = [tuple(piece) for piece in json.loads(tokenizer.to_str())["model"]["vocab"]]
    pieces += [(f"<0x{byte:02X}>", -20.0) for byte in range(0xF0 if byte_fallback else 0)]
    tokenizer.model = models.Unigram(pieces, 0, byte_fallback)
    check(tokenizer, tmp_path)


def test_the_first_word_gets_no_mark_if_the_space_before_it_was_stripped(tmp_path):
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.Strip()
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.train_from_iterator(generated_texts(0, 100), trainers.UnigramTrainer(unk_token="<unk>", **TRAINING))
    check(tokenizer, tmp_path)


def test_an_added_token_follows_a_piece_that_is_listed_twice(tmp_path):
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0.0), ("a", -2.0), ("a", -1.0)], 0))
    tokenizer.add_special_tokens(["<s>"])
    check(tokenizer, tmp_path)


@pytest.mark.parametrize(
    ("config", "added_ids"),
    [
        ({"additional_special_tokens": ["[E]"]}, {"quick": 9, "fox": 8}),
        ({"added_tokens_decoder": {"9": {"content": "quick"}, "8": {"content": "fox"}}}, {}),
    ],
    ids=["old", "new"],
)
def test_vocab_txt_with_added_tokens(tmp_path, config, added_ids):
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\n[E]\nthe \n##s\n")
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer", **config}))
    (tmp_path / "added_tokens.json").write_text(json.dumps(added_ids))
    text = "The Quick fox [E] [e] thes"
    expected = AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert_answers(tmp_path / "vocab.txt", [({"encode": text, "add_special": True}, expected)])


UNIGRAM = {"type": "Unigram", "unk_id": 0, "vocab": [["a", 0.0]]}


@pytest.mark.parametrize(
    ("file", "named"),
    [
        ({"model": UNIGRAM | {"vocab": [["a"]]}}, "not a piece and its score"),
        ({"model": UNIGRAM | {"vocab": [["a", [0]]]}}, "not a piece and its score"),
        ({"model": UNIGRAM | {"vocab": {"a": 0}}}, "pieces and scores"),
        ({"model": UNIGRAM | {"unk_id": 1}}, "unk_id"),
        ({"model": {"type": "WordPiece", "vocab": {"a": 0}}}, "unk_token"),
        ({"model": UNIGRAM, "normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////w=="}}, "cut short"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, file, named):
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    assert named in run_probe(tmp_path / "tokenizer.json")[0]["error"]
