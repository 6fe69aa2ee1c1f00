"""Runs each script that is named on standard input in a process of its own, and prints its exit status.

Those processes are forks of this one, which has done nothing but import torch and PyG. That saves seconds for each.
"""

import gc
import os
import runpy
import signal
import sys

import torch_geometric  # noqa: F401

gc.freeze()
for line in sys.stdin:
    script = line.rstrip("\n")
    if os.fork() == 0:
        signal.alarm(600)
        os.chdir(os.path.dirname(script))
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open("output.txt", os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(1, 2)
        sys.argv, sys.path[0] = [script], os.getcwd()
        runpy.run_path(script, run_name="__main__")
        break
    print(os.wait()[1], flush=True)
