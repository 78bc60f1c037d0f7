"""The flags of `vllm serve`, read from the wheel's source, which cannot be imported without its dependencies."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class VllmFlag:
    spellings: tuple[str, ...]
    # What follows it: "nothing", "word", "words" or "object".
    takes: str


def _classes(path: Path) -> dict[str, ast.ClassDef]:
    return {node.name: node for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)}


def _field_types(*classes: ast.ClassDef) -> dict[str, str]:
    fields = [node for each in classes for node in each.body if isinstance(node, ast.AnnAssign)]
    return {ast.unparse(field.target): ast.unparse(field.annotation) for field in fields}


def _what_a_type_takes(annotation: str) -> str:
    if annotation.removesuffix(" | None") == "bool":
        return "nothing"
    if re.match(r"'?(dict\b|\w+Config\b|HfOverrides)", annotation):
        return "object"
    return "words" if re.search(r"\b(list|set)\[", annotation) else "word"


def _added_flags(path: Path, types: dict[str, str]) -> Iterator[VllmFlag]:
    for call in ast.walk(ast.parse(path.read_text())):
        if not (isinstance(call, ast.Call) and ast.unparse(call.func).endswith(".add_argument")):
            continue
        spellings = tuple(str(word.value) for word in call.args if isinstance(word, ast.Constant))
        if not spellings or not spellings[0].startswith("--"):
            continue
        options = {option.arg: ast.unparse(option.value) for option in call.keywords}
        if re.search("store_true|BooleanOptionalAction", options.get("action", "")):
            yield VllmFlag(spellings, "nothing")
        else:
            annotation = "str" if "type" in options else types.get(spellings[0][2:].replace("-", "_"), "str")
            yield VllmFlag(spellings, _what_a_type_takes(annotation))


def serve_flags(package: Path) -> list[VllmFlag]:
    """The engine's flags are added one by one, and the front end has one for each field of its classes."""
    engine, front = package / "engine/arg_utils.py", package / "entrypoints/common/cli_args.py"
    engine_classes, front_classes = _classes(engine), _classes(front)
    types = _field_types(engine_classes["EngineArgs"], engine_classes["AsyncEngineArgs"])
    fields = _field_types(front_classes["BaseFrontendArgs"], front_classes["FrontendArgs"])
    flags = [VllmFlag((f"--{name.replace('_', '-')}",), _what_a_type_takes(kind)) for name, kind in fields.items()]
    for path in (engine, front, package / "entrypoints/cli/serve.py"):
        flags += _added_flags(path, types)
    return flags
