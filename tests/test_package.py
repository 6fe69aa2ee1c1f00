"""The package as a whole: its imports."""

import ast
import subprocess
import sys
from pathlib import Path

import fixedbatch

ROOT = Path(__file__).parents[1]
#: A module may import its own package and those before it. `nn` and those after it share the last place.
ORDER = ["errors", "intrinsics", "jit", "schema", "planning", "sources", "store", "sizing", "options", "assembly"]
ORDER += ["epochs", "loaders"]
LAST = {"transforms", "nn", "porting", "ipu", "devices", "__init__"}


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
