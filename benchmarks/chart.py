"""Draw the README's chart from the table in the docs: `python -m benchmarks.chart`."""

from __future__ import annotations

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main() -> None:
    text = (DOCS / "benchmarks.md").read_text(encoding="utf-8")
    rows = {
        name: [float(cell.replace(",", "")) for cell in cells.split("|")]
        for name, cells in re.findall(
            r"^\| `?(GraphStore|InMemoryDataset|list)`? \| 128 \|([\d,. |]+)\|$", text, re.MULTILINE
        )
    }
    rate, _, pyg, jraph, copy = rows["InMemoryDataset"]
    bars = {
        "PyG, from an InMemoryDataset": rate / pyg,
        "PyG, from a list": rows["list"][0] / rows["list"][2],
        "jraph.dynamically_batch": rate / jraph,
        "fixedbatch, from a list": rows["list"][0],
        "fixedbatch, from an InMemoryDataset": rate,
        "fixedbatch, from a GraphStore": rows["GraphStore"][0],
        "a plain copy of the bytes": rate * copy,
    }
    figure = Figure(figsize=(8, 2.9), constrained_layout=True)
    panel = figure.subplots()
    colors = ["#2a6fbb" if name.startswith("fixedbatch") else "#b8bec6" for name in bars]
    drawn = panel.barh(list(bars), [each / 1e6 for each in bars.values()], color=colors)
    panel.bar_label(drawn, [f"{each / 1e6:.2g}" for each in bars.values()], padding=3)
    panel.set(xlabel="million molecules a second (HIV, 128 slots, shuffled, one thread)", xlim=(0, rate * copy / 9e5))
    panel.invert_yaxis()
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=90)


if __name__ == "__main__":
    main()
