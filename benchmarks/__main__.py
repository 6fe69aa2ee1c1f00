"""Run the benchmarks: `python -m benchmarks [--data FILE ...] [--suites NAME ...]`.

Each module in `suites/` has a `run(files)` that prints its tables.
"""

from __future__ import annotations

import argparse
import importlib
import os
import pkgutil
import platform
from pathlib import Path

import torch
import torch_geometric

from . import suites


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="*", type=Path, default=[], help="default: RDKit's NCI molecules")
    parser.add_argument("--suites", nargs="*", choices=names, default=[], help="default: all")
    arguments = parser.parse_args()
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    torch.set_num_threads(1)
    print(f"Python {platform.python_version()}, torch {torch.__version__}, PyG {torch_geometric.__version__}, 1 thread")
    for name in arguments.suites or names:
        importlib.import_module(f"{suites.__name__}.{name}").run(arguments.data)


main()
