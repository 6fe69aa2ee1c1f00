"""The package as a whole: its docs, its imports and its public names."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fixedbatch

from .graphs import random_graphs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: A module may import those of its own level or a lower one. Modules that are not listed are the lowest.
LEVELS = {"schema": 1, "planning": 2, "sources": 3, "store": 4, "options": 5, "assembly": 6, "loaders": 7}
LEVELS.update(dict.fromkeys(["nn", "ipu", "devices", "__init__"], 8))
NEEDS = {"jax": "jraph"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_run_and_their_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert [link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()] == []
    if page.stem in NEEDS:
        pytest.importorskip(NEEDS[page.stem])
    if page.stem == "compile":
        pytest.importorskip("torch", minversion="2.9")
    monkeypatch.chdir(tmp_path)
    names = {"graphs": random_graphs(100)}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec"), names)


def test_the_api_page_lists_every_public_name():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in fixedbatch.__all__ if f"`{name}`" not in text] == []


def test_imports_point_one_way():
    upward = []
    for file in (ROOT / "fixedbatch").rglob("*.py"):
        parts = file.relative_to(ROOT / "fixedbatch").with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                upward += [(parts, name) for name in names if LEVELS.get(name, 0) > LEVELS.get(parts[0], 0)]
    assert upward == []


def test_no_optional_library_is_imported():
    program = (
        "import sys, torch_geometric; before = set(sys.modules); import fixedbatch; print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    assert not {"dgl", "jax", "jraph", "lightning", "matplotlib", "poptorch", "torch_xla", "torchdrug"} & set(added)
