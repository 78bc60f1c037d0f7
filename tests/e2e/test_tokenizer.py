"""Small tokenizers in the shapes of published ones give the same ids and text as the `tokenizers` library."""

import itertools
import json
import random

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

from harness.tokenizer_probe import (
    LLAMA3,
    QWEN,
    TEKKEN,
    assert_answers,
    assert_same_as_library,
    assert_same_vocabulary,
    generated_texts,
    run_probe,
)

DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥\u3040-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]
O200K = TEKKEN.replace("]+|[^", "]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^").replace(
    r"*|\p{N}|", r"*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}|"
)
SPECIAL = ["<unk>", "<s>", "</s>"]
BOS = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
BOS_AND_EOS = processors.TemplateProcessing(single="<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
SPACE_TO_MARK = normalizers.Replace(" ", "▁")
UNMARK = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
UNMARK_AND_STRIP = decoders.Sequence([*UNMARK, decoders.Strip(" ", 1, 0)])


def train(model, alphabet=(), **components):
    tokenizer = Tokenizer(model)
    for name, component in components.items():
        setattr(tokenizer, name, component)
    trainer = trainers.BpeTrainer(
        vocab_size=700, special_tokens=SPECIAL, initial_alphabet=list(alphabet), limit_alphabet=256, show_progress=False
    )
    tokenizer.train_from_iterator(generated_texts(0, 200), trainer)
    return json.loads(tokenizer.to_str())


def byte_level(*splits, use_regex=False, add_prefix_space=False, ignore_merges=False, **components):
    steps = [pre.Split(Regex(split), "isolated") if isinstance(split, str) else split for split in splits]
    steps.append(pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex))
    components |= {"pre_tokenizer": pre.Sequence(steps), "decoder": decoders.ByteLevel()}
    config = train(models.BPE(ignore_merges=ignore_merges), pre.ByteLevel.alphabet(), **components)
    if ignore_merges:  # leaves tokens that only a whole word can reach
        del config["model"]["merges"][::3]
    return config


def byte_fallback(**components):
    config = train(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True), post_processor=BOS, **components)
    vocab = config["model"]["vocab"]
    for byte in range(256):
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    return config


SHAPES = {
    "gpt2": lambda: byte_level(use_regex=True, post_processor=processors.ByteLevel()),
    "prefix-space": lambda: byte_level(use_regex=True, add_prefix_space=True, post_processor=BOS_AND_EOS),
    "smollm2": lambda: byte_level(pre.Digits(individual_digits=True), use_regex=True),
    "llama3": lambda: byte_level(
        LLAMA3, ignore_merges=True, post_processor=processors.Sequence([processors.ByteLevel(), BOS])
    ),
    "qwen": lambda: byte_level(QWEN, normalizer=normalizers.NFC()),
    "deepseek": lambda: byte_level(*DEEPSEEK, normalizer=normalizers.Sequence([])),
    "o200k": lambda: byte_level(pre.Split(Regex(O200K), "removed", invert=True), ignore_merges=True),
    "tekken": lambda: byte_level(TEKKEN, ignore_merges=True),
    "llama2": lambda: byte_fallback(
        normalizer=normalizers.Sequence([normalizers.Prepend("▁"), SPACE_TO_MARK]), decoder=UNMARK_AND_STRIP
    ),
    "mistral": lambda: byte_fallback(
        pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False), decoder=UNMARK_AND_STRIP
    ),
    "gemma": lambda: byte_fallback(
        normalizer=SPACE_TO_MARK,
        pre_tokenizer=pre.Split(" ", "merged_with_previous"),
        decoder=decoders.Sequence(UNMARK),
    ),
    "metaspace-fused-unknown": lambda: train(
        models.BPE(unk_token="<unk>", fuse_unk=True),
        normalizer=normalizers.NFKC(),
        pre_tokenizer=pre.Metaspace(),
        decoder=decoders.Metaspace(),
    ),
    "words-with-unknown": lambda: train(models.BPE(unk_token="<unk>"), pre_tokenizer=pre.Whitespace()),
    "words-without-unknown": lambda: train(models.BPE(), pre_tokenizer=pre.WhitespaceSplit()),
}


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("tokenizers"), itertools.count()

    def save(config):
        path = folder / f"{next(numbers)}.json"
        path.write_text(config if isinstance(config, str) else json.dumps(config), encoding="utf-8", newline="")
        return path

    return save


@pytest.fixture(scope="module")
def shapes(save):
    return {name: save(build()) for name, build in SHAPES.items()}


@pytest.mark.parametrize("shape", SHAPES)
def test_generated_unicode(shapes, shape):
    assert_same_vocabulary(shapes[shape])
    assert_same_as_library(shapes[shape], generated_texts(1, 400, SPECIAL))


@pytest.mark.parametrize("shape", ["qwen", "llama2", "mistral"])
def test_added_tokens_with_every_flag(shapes, save, shape):
    tokenizer = Tokenizer.from_file(str(shapes[shape]))
    contents = ["the", "   ", "<a>", "<a><b>", "a><", "e\u0301é", "中 文"]
    tokenizer.add_tokens(contents)
    for index, flags in enumerate(itertools.product([False, True], repeat=4)):
        contents.append(f"w{index:x}")
        options = dict(zip(["single_word", "lstrip", "rstrip", "normalized"], flags, strict=True))
        tokenizer.add_tokens([AddedToken(contents[-1], **options)])
    path = save(tokenizer.to_str())
    assert_same_vocabulary(path)
    assert_same_as_library(path, generated_texts(2, 600, [*contents, "<b>", "éé"]))


def revealing(save, *splits, **components):
    """A tokenizer whose ids show every byte after the normalizer and, by a leading space, where each word starts."""
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer = pre.Sequence([*splits, pre.ByteLevel(add_prefix_space=True, use_regex=False)])
    for name, component in components.items():
        setattr(tokenizer, name, component)
    return save(tokenizer.to_str())


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"])
def test_split_behaviors(save, behavior, invert):
    for pattern in ["e", Regex(r"\p{N}|\s"), Regex(r"\p{L}*")]:
        path = revealing(save, pre.Split(pattern, behavior, invert))
        assert_same_as_library(path, generated_texts(3, 40, ["ee"]), decode=False)


@pytest.mark.parametrize(
    "pattern", [r"\s+$|^.", r"[\p{L}&&[^\p{Han}]]+|\p{Han}", r" ?[^(\s|[.,!?…])]+", r"[\u0300-\u036f\v]|\d+|\S{2}"]
)
def test_oniguruma_dialect(save, pattern):
    path = revealing(save, pre.Split(Regex(pattern), "isolated"))
    assert_same_as_library(path, generated_texts(4, 200, ["。", "|"]), decode=False)


@pytest.mark.parametrize("pattern", [r"\d{1,3}(?=(?:\d{3})*\b)", r"\b.|[\b]"], ids=["cohere", "any"])
def test_word_boundaries(save, pattern):
    path = revealing(save, pre.Split(Regex(pattern), "isolated"))
    neighbours = "".join(f"1234{chr(point)}" for point in [*range(0x400), *range(0x2000, 0x2500)])
    assert_same_as_library(path, [neighbours, *generated_texts(4, 200)], decode=False)


@pytest.mark.parametrize(
    "normalizer",
    [
        *(normalizers.NFC(), normalizers.NFD(), normalizers.NFKC(), normalizers.NFKD(), normalizers.Lowercase()),
        *(normalizers.Strip(), normalizers.Strip(left=False), normalizers.Replace(Regex(r"\s{2,}"), "_")),
    ],
    ids=lambda normalizer: type(normalizer).__name__,
)
def test_normalizers(save, normalizer):
    marks = ["\u0301", "\u0323", "\u0345", "\u1df9", "\u32ff", "\U00011935\U00011930", "\u212b", "\u0958", "\ufdfa"]
    assert_same_as_library(revealing(save, normalizer=normalizer), generated_texts(5, 300, marks), decode=False)


@pytest.mark.parametrize("shape", ["gpt2", "llama2"])
def test_a_stream_continues_its_prompt(shapes, shape):
    library, rng = Tokenizer.from_file(str(shapes[shape])), random.Random(6)
    requests, expected = [], []
    for text in generated_texts(6, 200, SPECIAL):
        cut, skip = rng.randint(0, len(text)), rng.random() < 0.5
        prompt, rest = library.encode(text[:cut]).ids, library.encode(text[cut:], add_special_tokens=False).ids
        requests.append({"prompt": prompt, "stream": rest, "skip_special": skip})
        expected.append(library.decode(prompt + rest, skip)[len(library.decode(prompt, skip)) :])
    assert ["".join(pieces) for pieces in run_probe(shapes[shape], requests)[1:]] == expected


def test_random_ids_decode_with_the_same_replacement_characters(shapes):
    library, rng = Tokenizer.from_file(str(shapes["gpt2"])), random.Random(7)
    lists = [rng.choices(range(library.get_vocab_size() + 20), k=12) for _ in range(500)]
    assert_answers(shapes["gpt2"], [({"decode": ids, "skip_special": True}, library.decode(ids)) for ids in lists])


@pytest.mark.parametrize(("shape", "unit"), [("qwen", " "), ("qwen", "\u0301\u0323"), ("llama2", "the")])
def test_a_long_run_is_one_word(shapes, shape, unit):
    assert_same_as_library(shapes[shape], [unit * (100_000 // len(unit.encode())) + "x"], decode=False)


@pytest.mark.parametrize("pattern", [LLAMA3, DEEPSEEK[2], TEKKEN], ids=["llama3", "deepseek", "tekken"])
def test_patterns_cope_with_a_megabyte_of_one_character(save, pattern):
    path = revealing(save, pre.Split(Regex(pattern), "removed"))  # every character matches, so none is left
    assert_answers(path, [({"encode": unit * 2**20 + "x", "add_special": False}, []) for unit in " A"])


def test_a_pattern_that_outgrows_the_jit_stack(save):
    assert_same_as_library(revealing(save, pre.Split(Regex("(?:a|bc)+"), "removed")), ["x" + "abc" * 30_000 + "y"])


def test_merges_as_lines_in_a_file_saved_on_windows(shapes, save):
    config = json.loads(shapes["gpt2"].read_text())
    config["model"]["merges"] = [" ".join(pair) for pair in config["model"]["merges"]]
    text = json.dumps(config, indent=1, sort_keys=True, ensure_ascii=False)
    requests = [{"encode": text, "add_special": True} for text in generated_texts(8, 50)]
    assert run_probe(save("\ufeff" + text.replace("\n", "\r\n")), requests) == run_probe(shapes["gpt2"], requests)


@pytest.mark.parametrize("name", ["LlamaTokenizerFast", "GemmaTokenizer", "Qwen2Tokenizer", "PreTrainedTokenizerFast"])
def test_only_the_post_processor_adds_bos_and_eos_as_in_transformers(tmp_path, name):
    for processor, wanted in [(None, True), (processors.ByteLevel(), True), (BOS_AND_EOS, False)]:
        tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(SPECIAL)}, []))
        tokenizer.post_processor = processor
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        config = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": wanted, "add_eos_token": wanted}
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": name, **config}))
        expected = AutoTokenizer.from_pretrained(tmp_path).encode("")
        assert_answers(tmp_path / "tokenizer.json", [({"encode": "", "add_special": True}, expected)])


MODEL = {"type": "BPE", "vocab": {"a": 0, "aa": 1}, "merges": ["a a"]}


def split_on(pattern):
    return {"pre_tokenizer": {"type": "Split", "pattern": pattern, "behavior": "Isolated"}}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}}}, "model: type 'WordLevel'"),
        ({"model": None}, "model: merges is missing"),
        ({"model": MODEL | {"dropout": 0.1}}, "dropout"),
        ({"model": MODEL | {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": MODEL | {"vocab": {}}}, "vocab is missing or empty"),
        ({"model": MODEL | {"vocab": {"a": -1}}}, "model.vocab needs an id"),
        ({"model": MODEL | {"vocab": {"a": 2**40}}}, "model.vocab needs an id"),
        ({"model": MODEL | {"merges": ["a b"]}}, "merges[0] needs 'b'"),
        ({"model": MODEL | {"merges": [["a"]]}}, "model.merges is not two tokens"),
        ({"model": MODEL | {"merges": [[["a", "a"]]]}}, "model.merges is not two tokens"),
        ({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}}, "normalizer: type 'Nmt'"),
        ({"normalizer": {"type": "Prepend"}}, "normalizer: key 'prepend'"),
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre_tokenizer: type 'UnicodeScripts'"),
        (split_on({"Regex": "("}), "does not compile"),
        (split_on({"Regex": r"\h"}), r"'\h'"),
        (split_on({"String": ""}), "empty string"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "post_processor: key 'cls'"),
        ({"post_processor": json.loads(BOS_AND_EOS.__getstate__())}, "post_processor: the id 2"),
        ({"decoder": {"type": "CTC"}}, "decoder: type 'CTC'"),
        ({"decoder": {"type": "Sequence", "decoders": [{"type": "Fuse"}, {"type": "ByteLevel"}]}}, "after Fuse"),
        ({"added_tokens": [{"content": 1}]}, "added_tokens: "),
    ],
)
def test_a_file_is_refused_by_name(save, change, named):
    path = save({"model": MODEL} | change)
    [answer] = run_probe(path)
    assert str(path) in answer["error"] and named in answer["error"]


@pytest.mark.parametrize("text", ["", "[]", '{"model": {"vocab": {"a"', "[" * 100_000], ids=len)
def test_a_broken_file_is_refused(save, text):
    path = save(text)
    assert str(path) in run_probe(path)[0]["error"]
