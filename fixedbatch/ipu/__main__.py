"""Run a program that imports `poptorch` and `poptorch_geometric`, as `python` would.

usage: python -m fixedbatch.ipu script.py [argument ...]
       python -m fixedbatch.ipu -m module [argument ...]
"""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from .aliases import install


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(__doc__.strip())
    elif arguments[:1] == ["-m"] and arguments[1:]:
        sys.argv = arguments[1:]
        install()
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments and Path(arguments[0]).exists():
        sys.argv, sys.path[0] = arguments, str(Path(arguments[0]).resolve().parent)
        install()
        runpy.run_path(arguments[0], run_name="__main__")
    else:
        sys.exit(f"There is no script called {arguments[0]!r}.\n\n{__doc__}" if arguments else __doc__)


if __name__ == "__main__":
    main()
