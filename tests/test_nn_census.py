"""Every layer of `torch_geometric.nn` under `make_static`.

With `FIXEDBATCH_SWEEP=1`, every static case also goes through each compiler, which takes several minutes.
"""

import os
from pathlib import Path

import pytest
import torch
from torch_geometric import nn as gnn

from tests.census.cases import CASES, LEFT_OUT, UNTRACEABLE, find
from tests.census.oracle import DYNAMIC, STATIC, verdict
from tests.census.table import page
from tests.census.tracers import assert_traces

pytestmark = pytest.mark.filterwarnings("ignore")
STATICS = [name for name, case in CASES.items() if case.expected == STATIC and case.subject not in UNTRACEABLE]
#: One for each rule: counts, selected edges, dense batches, recurrence and searches.
FEW = ["global_mean_pool", "ChebConv", "GPSConv", "SAGEConv, LSTM", "SchNet"]
#: Torch's checkpoint does not know the XLA device.
NOT_ON_XLA = ["DeepGCNLayer, checkpointed"]
#: Torch 2.0 hides `batch[row]` from the rules.
DYNAMIC_ON_OLD_TORCH = ["MetaLayer"] if torch.__version__ < "2.2" else []


def available(name):
    case = CASES[name]
    if find(case.subject) is None:
        pytest.skip(f"this PyG has no {case.subject}")
    if case.subject == "ClusterPooling":
        pytest.importorskip("scipy")
    if (
        case.subject in ("ASAPooling", "GraphUNet")
        and torch.__version__ < "2.2"
        and not torch.backends.mkl.is_available()
    ):
        pytest.skip("this torch cannot multiply sparse matrices")
    return case


@pytest.mark.parametrize("name", CASES)
def test_each_layer_is_what_the_docs_say(name):
    case = available(name)
    assert verdict(case) == (DYNAMIC if name in DYNAMIC_ON_OLD_TORCH else case.expected)


@pytest.mark.parametrize("how", ["compile", "export", "xla"])
@pytest.mark.parametrize("name", STATICS if os.environ.get("FIXEDBATCH_SWEEP") else FEW)
def test_one_program_serves_other_batches(name, how):
    pytest.importorskip("torch_xla" if how == "xla" else "torch", minversion="2.9")
    if how == "xla" and name in NOT_ON_XLA:
        pytest.skip("torch_xla cannot run this layer")
    assert_traces(available(name), how)


def test_the_census_has_every_public_name():
    public = {name for place in (gnn, gnn.attention) for name in dir(place) if callable(getattr(place, name))}
    known = {case.subject for case in CASES.values()} | {name for names in LEFT_OUT.values() for name in names.split()}
    assert sorted(name for name in public - known if name != "deprecated") == []


def test_the_docs_are_those_that_the_census_writes():
    assert (Path(__file__).parents[1] / "docs" / "layers.md").read_text(encoding="utf-8") == page()
