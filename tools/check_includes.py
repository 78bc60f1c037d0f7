"""Holds every #include under src/ to the USES lines of CMakeLists.txt, also through the headers that it brings in."""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

# Modules that USES reaches, but that the design keeps out of sight.
HIDDEN_FROM = {"engine": {"text", "checkpoint"}}
# Libraries that one module alone may see, by how the paths of their headers start.
LIBRARY_OWNERS = {
    "boost/asio": "http",
    "boost/beast": "http",
    "ucp": "net",
    "ucs": "net",
    "uct": "net",
    "ucm": "net",
    "ucc": "net",
    "xgrammar": "grammar",
}

INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)
MODULE = re.compile(r"^estafet_module\((\w+)([^)]*)\)", re.MULTILINE)
USES = re.compile(r"USES((?:\s+[a-z_]+)+)")


def reachable(start: str, edges: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Each node that `start` leads to, with the node before it."""
    found: dict[str, str] = {}
    pending = [start]
    while pending:
        node = pending.pop(0)
        for target in edges.get(node, ()):
            if target not in found:
                found[target] = node
                pending.append(target)
    return found


def visible_modules(cmake: str) -> dict[str, set[str]]:
    uses = {name: " ".join(USES.findall(rest)).split() for name, rest in MODULE.findall(cmake)}
    return {name: {name, *reachable(name, uses)} - HIDDEN_FROM.get(name, set()) for name in uses}


def objection(module: str, header: str, visible: Mapping[str, set[str]]) -> str | None:
    folder = header.split("/")[0]
    if {".", ".."} & set(header.split("/")):
        return "paths start at src/"
    if folder in visible and folder not in visible[module]:
        return f"{module} may not use {folder}"
    for library, owner in LIBRARY_OWNERS.items():
        if header.startswith((f"{library}/", f"{library}.")) and owner != module:
            return f"only {owner} may include it"
    return None


def find_violations(root: Path) -> list[str]:
    visible = visible_modules((root / "CMakeLists.txt").read_text(encoding="utf-8"))
    includes = {
        path.relative_to(root / "src").as_posix(): INCLUDE.findall(path.read_text(encoding="utf-8"))
        for path in sorted((root / "src").rglob("*"))
        if path.suffix in (".h", ".cpp", ".inc")
    }
    violations = []
    for file in includes:
        module = "cli" if file == "main.cpp" else file.split("/")[0]
        if module not in visible:
            violations.append(f"src/{file} belongs to no estafet_module of CMakeLists.txt")
            continue
        for header, parent in reachable(file, includes).items():
            if reason := objection(module, header, visible):
                through = "" if parent == file else f" through {parent}"
                violations.append(f"src/{file} includes {header}{through}: {reason}")
    return violations


if __name__ == "__main__":
    sys.exit("\n".join(find_violations(Path(__file__).resolve().parents[1])) or None)
