"""Compares the C++ tokenizer, through its probe program, with the `tokenizers` library."""

import json
import random
import subprocess

from tokenizers import Tokenizer

from harness.process import binary

# The patterns of published tokenizers.
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN = LLAMA3.replace("{1,3}", "")
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)

WORDS = [
    *("the", "The", "THE", "quick", "fox", "it's", "IT'S", "we'll", "they'Re", "'\u017f", "camelCase", "snake_case"),
    *("0", "12", "345", "67890", "3.14", "$1,000", "!", "?!", "...", "//", "<", "|>", "<0x41>", "\u2581", "\u0120"),
    *("naïve", "nai\u0308ve", "İstanbul", "ΟΔΟΣ", "привет", "中文", "ひらがな", "한국어", "नमस्ते", "½²", "ﬁ", "٣٤"),
    *("😀", "👩\u200d👩\u200d👧", "\ufffd", "\ufeff", "\0", "\x7f", "\u1100\u1161\u11a7", "\u1100\u1161\u11a8"),
]
SPACES = [" "] * 12 + ["  ", "\n", "\n\n", "\r\n", "\t", *"\x0b\x0c\x1c\x85\xa0\u180e\u2003\u200b\u2028\u3000"]
BLOCKS = [(0x20, 0x7F), (0, 0x250), (0x300, 0x370), (0x370, 0x3400), (0x1100, 0x1200), (0x4E00, 0xD800)]
BLOCKS += [(0xE000, 0x10000), (0x10000, 0x20000), (0x20000, 0x110000)]


def generated_texts(seed, count, extra_words=()):
    """Mixes words, every kind of space and random code points, assigned or not."""
    rng = random.Random(seed)

    def fragment():
        kind = rng.random()
        if kind < 0.3:
            return rng.choice(SPACES)
        if kind < 0.45 and extra_words:
            return rng.choice(extra_words)
        if kind < 0.8:
            return rng.choice(WORDS)
        block = rng.choice(BLOCKS)
        return "".join(chr(rng.randrange(*block)) for _ in range(rng.randint(1, 4)))

    return ["", " ", *("".join(fragment() for _ in range(rng.randint(1, 16))) for _ in range(count))]


def run_probe(path, requests=()):
    """The answer to loading the file, then one answer for each request."""
    lines = "".join(json.dumps(request) + "\n" for request in [{"load": str(path)}, *requests])
    result = subprocess.run([binary("tokenizer_probe")], input=lines.encode(), stdout=subprocess.PIPE, check=True)
    return [json.loads(line) for line in result.stdout.splitlines()]


def assert_answers(path, cases):
    """Each case is a request and its expected answer."""
    answers = run_probe(path, [request for request, _ in cases])[1:]
    for (request, expected), answer in zip(cases, answers, strict=True):
        same = answer == expected  # pytest takes minutes to show how long lists differ
        assert same, f"{request!a:.400} gave {answer!a:.400}, not {expected!a:.400}"


def assert_same_as_library(path, texts, *, decode=True):
    """Compares the ids of each text, and what they decode to. The flags alternate from text to text."""
    library = Tokenizer.from_file(str(path))
    cases = []
    for index, text in enumerate(texts):
        add_special, skip_special = index % 2 == 0, index % 3 == 0
        ids = library.encode(text, add_special_tokens=add_special).ids
        cases.append(({"encode": text, "add_special": add_special}, ids))
        if decode:
            cases.append(({"decode": ids, "skip_special": skip_special}, library.decode(ids, skip_special)))
    assert_answers(path, cases)


def assert_same_vocabulary(path):
    library = Tokenizer.from_file(str(path))
    spellings = [library.id_to_token(token) for token in range(library.get_vocab_size())]
    special = sorted(token for token, added in library.get_added_tokens_decoder().items() if added.special)
    assert_answers(path, [({"describe": True}, {"spellings": spellings, "special": special})])
