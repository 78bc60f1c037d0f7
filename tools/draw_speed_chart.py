#!/usr/bin/env python3
"""Draws docs/speed.svg from the table of tokens/s in docs/performance.md, so that each figure stands once."""

import re
from collections import defaultdict
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
HEADER = "| File | Server |"
COLOURS = {"Estafet": "#1b6ca8", "llama.cpp": "#e08a1e", "ik_llama.cpp": "#8a8a8a"}
LEFT, TOP, PANEL_WIDTH, BAR_WIDTH, BAR_HEIGHT, GAP = 170, 34, 190, 145, 16, 14

type Rows = dict[str, dict[str, list[float]]]


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def read_table(page: str) -> tuple[list[str], Rows]:
    """The workloads, and each server's figures for each kind of weights."""
    header, _, *lines = page[page.index(HEADER) :].split("\n\n")[0].splitlines()
    rows: Rows = defaultdict(dict)
    for weights, server, *figures in map(cells_of, lines):
        rows[weights][server] = [float(re.split(r"\s", figure)[0]) for figure in figures]
    return cells_of(header)[2:], rows


def text(x: float, y: float, words: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-weight="{weight}">{escape(words)}</text>'


def draw(workloads: list[str], rows: Rows) -> str:
    shapes = [text(8, TOP - 12, "tokens/s", "bold")]
    shapes += [text(LEFT + column * PANEL_WIDTH, TOP - 12, name, "bold") for column, name in enumerate(workloads)]
    y = TOP
    for weights, servers in rows.items():
        shapes.append(text(8, y + 12, weights, "bold"))
        for server, figures in servers.items():
            shapes.append(text(78, y + 12, server))
            for column, figure in enumerate(figures):
                x = LEFT + column * PANEL_WIDTH
                width = BAR_WIDTH * figure / max(each[column] for each in servers.values())
                size = f'width="{width:.0f}" height="{BAR_HEIGHT - 2}"'
                shapes.append(f'<rect x="{x}" y="{y}" {size} fill="{COLOURS[server]}"/>')
                shapes.append(text(x + width + 4, y + 12, f"{figure:g}"))
            y += BAR_HEIGHT
        y += GAP
    size = f'width="{LEFT + len(workloads) * PANEL_WIDTH}" height="{y}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw(*read_table((DOCS / "performance.md").read_text(encoding="utf-8"))))
