"""The package as a whole: its docs, its imports and its public names."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import fixedbatch

from .graphs import random_graphs
from .test_docs import READY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: A module may import its own package and those before it. `nn` and those after it share the last place.
ORDER = ["errors", "intrinsics", "jit", "schema", "planning", "sources", "store", "sizing", "options", "assembly"]
ORDER += ["epochs", "loaders"]
LAST = {"transforms", "nn", "porting", "ipu", "devices", "__init__"}
NEEDS = {"jax": "jraph"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    links = re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text(encoding="utf-8"))
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    return [(file, anchor) for file, anchor in targets if not file.exists() or (anchor and anchor not in anchors(file))]


def test_a_link_to_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# A `title`\n[1](#a-title) [2](page.md#a-title) [3](page.md#other) [4](none.md)")
    assert broken_links(page) == [(page, "other"), (tmp_path / "none.md", "")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_run_and_their_links_lead_somewhere(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    assert broken_links(page) == []
    if page.stem in READY:
        return
    for block in re.findall(r"^```py\n(.*?)^```", text, re.DOTALL | re.MULTILINE):  # These need a side environment.
        names = [node for node in ast.walk(ast.parse(block)) if isinstance(node, ast.ImportFrom)]
        for node in (node for node in names if node.module.startswith("fixedbatch")):
            assert all(hasattr(importlib.import_module(node.module), alias.name) for alias in node.names)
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
    assert [name for name in fixedbatch.__all__ if f"[**`{name}`**]" not in text] == [], "Run `make docs`."


def upward_imports(package):
    """Imports, relative or absolute and at any depth of a file, of a package that comes later or has no place."""

    def place(name):
        return len(ORDER) if name in LAST else ORDER.index(name)

    upward = []
    for file in package.rglob("*.py"):
        parts = file.relative_to(package.parent).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, (ast.Import, ast.ImportFrom)) else []
            if isinstance(node, ast.ImportFrom):
                base = [*parts[: len(parts) - node.level if node.level else 0], *filter(None, [node.module])]
                names = [".".join([*base, name]) for name in names]
            targets = [name.split(".")[1] for name in names if name.startswith("fixedbatch.")]
            upward += [(file.name, to) for to in targets if place(to if to in ORDER else "nn") > place(parts[1])]
    return upward


def test_imports_point_one_way(tmp_path):
    assert upward_imports(ROOT / "fixedbatch") == []
    (tmp_path / "fixedbatch" / "planning").mkdir(parents=True)
    lines = ["from ..epochs import a", "import fixedbatch.store", "from .. import unpad", "from ..schema import b"]
    (tmp_path / "fixedbatch" / "planning" / "x.py").write_text("\n".join(lines))
    assert [to for _, to in upward_imports(tmp_path / "fixedbatch")] == ["epochs", "store", "unpad"]


def test_no_function_shadows_a_package():
    folders = {path.name for path in (ROOT / "fixedbatch").iterdir() if (path / "__init__.py").exists()}
    assert not folders & set(fixedbatch.__all__)


def test_no_optional_library_is_imported():
    program = (
        "import sys, torch_geometric; before = set(sys.modules); import fixedbatch; print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split()
    assert not {"dgl", "jax", "jraph", "lightning", "matplotlib", "poptorch", "torch_xla", "torchdrug"} & set(added)
