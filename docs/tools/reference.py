"""MkDocs hooks that make the API reference from the docstrings, without importing the package.

`api.md` is written to disk, so that it can be read in a checkout, where its links lead to the source. On the site they
lead to a page for each name, which mkdocstrings fills.
"""

from __future__ import annotations

import ast
import re
from functools import lru_cache
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
MODULES = ["fixedbatch", *(f"fixedbatch.{name}" for name in ("nn", "transforms", "devices", "ipu", "planning"))]
INTRODUCTION = """# API reference

These are the public names, with their defaults. Every other name and module is internal. `help(name)` in Python gives
the arguments and an example, and so does the site that `make docs` builds. That command also writes this page.
"""
#: A link out of the `docs` folder, to a file of the repository.
OUTWARD = re.compile(r"\]\(\.\./([^)#]+)")


@lru_cache(maxsize=None)
def public_names() -> dict[str, griffe.Object]:
    """Each public name, as it is imported, with its definition."""
    package, names = griffe.load("fixedbatch", search_paths=[ROOT]), {}
    for path in MODULES:
        module = package.modules_collection[path]
        lazy = ast.literal_eval(str(module["_LAZY"].value)) if "_LAZY" in module.members else {}
        for name in sorted({*module.exports, *lazy}, key=str.lower):
            found = package.modules_collection[f"{path}{lazy.get(name, '')}.{name}"]
            found = found[name] if found.is_module else found  # A function with the name of its file.
            found = found.final_target if found.is_alias else found
            if all(found is not other for other in names.values()):
                names[f"{path}.{name}"] = found
    return names


def signature(definition: griffe.Object) -> str:
    """The parameters and their defaults. An enumeration has its members in their place, and an exception nothing."""
    if definition.is_class and not definition.parameters:
        is_enum = any("Enum" in str(base) for cls in [definition, *definition.mro()] for base in cls.bases)
        members = [name for name, member in definition.attributes.items() if "property" not in member.labels]
        return f": `{'`, `'.join(members)}`" if is_enum else ""
    kinds, parts = griffe.ParameterKind, []
    stars = {kinds.var_positional: "*", kinds.var_keyword: "**"}
    for parameter in definition.parameters:
        if parameter.kind is kinds.keyword_only and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if parameter.kind in stars:
            parts.append(stars[parameter.kind] + parameter.name)
        elif parameter.name != "self":
            parts.append(parameter.name + ("" if parameter.default is None else f"={parameter.default}"))
    return f"`({', '.join(parts)})`"


def overview(links: dict[str, str]) -> str:
    """The text of `api.md`, where each name leads to its entry in `links`."""
    lines, heading = [INTRODUCTION], None
    for path, definition in public_names().items():
        module, _, name = path.rpartition(".")
        if module != heading:
            lines.append(f"## `{module}`\n")
            heading = module
        summary = " ".join(definition.docstring.value.split("\n\n")[0].split())
        lines.append(f"- [**`{name}`**]({links[path]}){signature(definition)}<br>\n  {summary}\n")
    return "\n".join(lines)


def on_config(config: MkDocsConfig) -> None:
    sources = {path: f"../{found.filepath.relative_to(ROOT).as_posix()}" for path, found in public_names().items()}
    page, text = ROOT / "docs" / "api.md", overview(sources)
    if page.read_text(encoding="utf-8") != text:  # Or `mkdocs serve` would see a change after every build.
        page.write_text(text, encoding="utf-8")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Add a page for each public name, and one for each file of the repository that a page links to."""
    pages = [page.content_string for page in files.documentation_pages() if page.src_uri != "api.md"]
    for path in {path for text in pages for path in OUTWARD.findall(text) if (ROOT / path).is_file()}:
        text = (ROOT / path).read_text(encoding="utf-8")
        shown = text.replace("](docs/", "](") if path.endswith(".md") else f"# `{path}`\n\n````python\n{text}````\n"
        files.append(File.generated(config, _copy_of(path), content=shown))
    for path, definition in public_names().items():
        text = f"---\ntitle: {path}\n---\n\n::: {definition.path}\n"
        files.append(File.generated(config, f"api/{path}.md", content=text))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.src_uri == "api.md":
        return overview({path: f"api/{path}.md" for path in public_names()})
    return OUTWARD.sub(lambda link: f"]({_copy_of(link[1])}", markdown)


def _copy_of(path: str) -> str:
    return f"file-{path.replace('/', '-')}.md"
