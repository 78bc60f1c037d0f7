"""Holds the schema compiler to a sample of JSONSchemaBench, and its random documents to the `jsonschema` library.

Usage: python bench/schemas.py build/bin/schema_probe JSONSCHEMABENCH/maskbench/data [--count 2000]
"""

import argparse
import json
import random
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import jsonschema  # type: ignore[import-untyped]


class Probe:
    def __init__(self, path: str) -> None:
        self.process = subprocess.Popen([path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, **request: Any) -> Any:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())


def in_plain_layout(value: Any) -> Any:
    """The same value, with no point in a whole number."""
    if isinstance(value, dict):
        return {name: in_plain_layout(member) for name, member in value.items()}
    if isinstance(value, list):
        return [in_plain_layout(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e19 else value


def document_fault(schema: Any, document: dict[str, str]) -> str | None:
    if "stuck" in document:
        return "dead ends"
    validator = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        return None if validator(schema).is_valid(json.loads(document["text"])) else "invalid documents"
    except Exception:
        return "documents that the library cannot judge"


def check(probe: Probe, name: str, case: Any, documents: int, totals: Counter[str]) -> float:
    """Returns the seconds that the schema took to compile."""
    schema, tests = case.get("schema", case), case.get("tests", [])
    texts = [json.dumps(test["data"], ensure_ascii=False) for test in tests]
    answer = probe.ask(schema=schema, texts=texts, documents=documents)
    totals["schemas"] += 1
    if "error" in answer:
        print(f"{name}: refused: {answer['error']}")
        return 0
    totals["accepted"] += 1
    plain = [json.dumps(in_plain_layout(test["data"]), ensure_ascii=False) for test in tests]
    in_any_order = probe.ask(schema=schema, texts=plain, any_order=True)["admits"]
    for test, text, strictly, loosely in zip(tests, texts, answer["admits"], in_any_order, strict=True):
        totals["valid" if test["valid"] else "invalid"] += 1
        totals["valid, barred for layout"] += test["valid"] and loosely and not strictly
        if (strictly or loosely) != test["valid"]:
            fault = "valid, barred otherwise" if test["valid"] else "invalid, passed"
            totals[fault] += 1
            print(f"{name}: {fault}: {test.get('rust_error', '')!s:.200} {text:.200}")
    for document in answer["documents"]:
        totals["documents"] += 1
        if problem := document_fault(schema, document):
            totals[problem] += 1
            print(f"{name}: {problem}: {document!r:.300}")
    return float(answer["seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("probe")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--documents", type=int, default=2, help="random ones for each schema")
    options = parser.parse_args()
    files = sorted(options.folder.rglob("*.json"))
    random.Random(options.seed).shuffle(files)
    probe = Probe(options.probe)
    totals: Counter[str] = Counter()
    times = sorted(
        (check(probe, file.name, json.loads(file.read_bytes()), options.documents, totals), file.name)
        for file in files[: options.count]
    )
    print(dict(totals))
    print(f"Processor seconds to compile: median {times[len(times) // 2][0]}, slowest {times[-3:]}")


if __name__ == "__main__":
    main()
