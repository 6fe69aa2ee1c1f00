"""Runs the example of every docstring in the package, each with no name defined beforehand."""

import ast
import doctest
import sys
import traceback
from pathlib import Path

import fixedbatch

#: What an example may lack here. The side environments have them.
OPTIONAL = ("dgl", "jax", "jraph", "pyg-lib")

ran, failed = 0, 0
for file in sorted(Path(fixedbatch.__file__).parent.rglob("*.py")):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        text = isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(node)
        if not text or ">>>" not in text:
            continue
        assert "Examples:" in text, f"{file}: the site shows an example as code only under 'Examples:'"
        test = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, file.name, str(file), 0)
        try:
            doctest.DebugRunner(optionflags=doctest.ELLIPSIS).run(test)
            ran += 1
        except doctest.DocTestFailure as failure:
            failed += 1
            print(f"{file}: {failure.example.source}gave {failure.got}and not {failure.example.want}")
        except doctest.UnexpectedException as failure:
            error = failure.exc_info[1]
            if not (isinstance(error, ImportError) and any(f"'{name}'" in str(error) for name in OPTIONAL)):
                failed += 1
                print(f"{file}: {failure.example.source}", *traceback.format_exception(*failure.exc_info))
print(f"{ran} examples ran, and {failed} failed")
sys.exit(failed > 0 or ran == 0)
