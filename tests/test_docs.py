"""The manual: each page's code runs as pasted, each link leads somewhere, and each public name has its entry."""

import os
import re
import subprocess
import sys
from importlib import import_module, metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
#: Each block of Python, and each comment that names what the blocks after it need, up to the next such comment.
PARTS = re.compile(
    r"^<!-- needs: (?P<needs>[^\n]*) -->$|^```(?:python|py)\n(?P<code>.*?)^```", re.DOTALL | re.MULTILINE
)


def installed(requirement):
    wanted = Requirement(requirement)
    try:
        return wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
    except metadata.PackageNotFoundError:
        return False


def program_of(text):
    """The blocks that can run here, each on the lines that it has in the page, and what the others lack."""
    program, lacking, all_lacking = "", [], []
    for part in PARTS.finditer(text):
        if part["needs"]:
            lacking = [need for need in part["needs"].split(", ") if not installed(need)]
            all_lacking += lacking
        elif lacking:
            compile(part["code"], "a block that cannot run here", "exec")
        else:
            program += "\n" * (text.count("\n", 0, part.start("code")) - program.count("\n")) + part["code"]
    return program, all_lacking


@pytest.fixture(scope="module")
def paste(tmp_path_factory):
    """Runs a program in an empty folder and a process of its own. Returns whether it succeeded, and its output."""
    command = [sys.executable, str(ROOT / "tests" / "jobs" / "fork_server.py")]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as server:

        def run(program):
            script = tmp_path_factory.mktemp("page") / "page.py"
            script.write_text(program, encoding="utf-8")
            print(script, file=server.stdin, flush=True)
            return int(server.stdout.readline()) == 0, script.with_name("output.txt").read_text(encoding="utf-8")

        yield run


def test_a_page_gets_nothing_from_the_tests_or_from_another_page(paste):
    assert paste("import sys; graphs = []; print('fixedbatch' in sys.modules); import fixedbatch") == (True, "False\n")
    program, lacking = program_of(
        "<!-- needs: torch<1 -->\n```python\ngraphs = []\n```\n<!-- needs: torch -->\n```python\ngraphs\n```\n"
    )
    succeeded, output = paste(program)
    assert lacking == ["torch<1"]
    assert not succeeded and "line 7" in output and "NameError" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_as_pasted(page, paste):
    program, lacking = program_of(page.read_text(encoding="utf-8"))
    if lacking and not program:
        pytest.skip(f"{page.name} needs {', '.join(lacking)}")
    succeeded, output = paste(program)
    assert succeeded, output


def test_the_docstrings_examples_run_as_pasted(paste):
    succeeded, output = paste((ROOT / "tests" / "jobs" / "docstrings.py").read_text(encoding="utf-8"))
    assert succeeded, output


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
def test_the_links_of_a_page_lead_somewhere(page):
    assert broken_links(page) == []


@pytest.mark.parametrize("module", ["", ".nn", ".transforms", ".devices", ".ipu", ".planning"])
def test_each_public_name_is_on_the_api_page_and_has_an_example(module):
    page, module = (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), import_module(f"fixedbatch{module}")
    assert [name for name in module.__all__ if f"[**`{name}`**]" not in page] == [], "Run `make docs`."
    assert [name for name in module.__all__ if "Examples:" not in getattr(module, name).__doc__] == []
