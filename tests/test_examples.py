"""Each example runs to its end, where what it needs is installed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run_example(name, *arguments, needs=(), launcher=()):
    for module in needs:
        pytest.importorskip(module)
    command = [sys.executable, *launcher, str(ROOT / "examples" / f"{name}.py"), *arguments]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "needs"), [("demo", ["rdkit"]), ("heterogeneous", []), ("neighbor_sampling", ["pyg_lib"])]
)
def test_the_loss_falls(name, needs):
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", run_example(name, needs=needs))]
    assert losses[-1] < 0.7 * losses[0]


def test_dynamics_keeps_its_trajectory_in_a_few_shapes():
    output = run_example("dynamics", needs=["ase"])
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    padded, plain = map(int, re.search(r"(\d+) shapes with padding, and (\d+) without", output).groups())
    assert losses[-1] < 0.1 * losses[0]
    assert padded <= 3 < 10 < plain
    assert float(re.search(r"at most (\S+)", output)[1]) < 1e-9
