"""A schema's JSON, the work of finding one, and the walk over nested values."""

import copy
import cProfile
import json
import pstats
import re
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import pytest
import torch
from torch_geometric.data import HeteroData

from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, unpad
from fixedbatch.assembly.statics import leaves
from fixedbatch.schema import serialize
from fixedbatch.sources.nested.tensors import map_tensors, tensors_of

from .graphs import graph, typed_graphs


def test_a_damaged_schema_is_refused_by_key():
    graphs = typed_graphs(4)
    for data in graphs:
        data.name = "a"
    schema = FixedSizeOptions.from_dataset(graphs, 3).schema
    body = json.loads(json.dumps(serialize.encode(schema)))
    assert serialize.decode(body) == schema
    places = [(part, at, key) for part in ("axes", "stores", "fields") for at, e in enumerate(body[part]) for key in e]
    for part, at, key in places:
        for value in ({"a": 1}, -7, 10**30, [[0.5]], ...):
            spoilt = copy.deepcopy(body)
            spoilt[part][at][key] = value
            if value is ...:
                del spoilt[part][at][key]
            with pytest.raises(ValueError, match=re.escape(f"schema[{part!r}][{at}][{key!r}]")):
                serialize.decode(spoilt)
    for spoilt in ([], {}, {**body, "axes": 3}, {**body, "stores": []}, {**body, "fields": body["fields"] * 2}):
        with pytest.raises(ValueError, match="schema"):
            serialize.decode(spoilt)


def typed(nodes, count):
    data = HeteroData()
    for at in range(count):
        data[f"n{at}"].x = torch.zeros(nodes, 1)
        data[f"n{at}", "to", "n0"].edge_index = torch.zeros(2, nodes + 1, dtype=torch.long)
    return data


MANY = {
    "graph": lambda nodes, count: graph(nodes, 9, **{f"a{at}": torch.zeros(1) for at in range(count)}),
    "node": lambda nodes, count: graph(nodes, 9, **{f"a{at}": torch.zeros(nodes) for at in range(count)}),
    "one axis": lambda nodes, count: graph(nodes, 9, **{f"a{at}": torch.zeros(nodes * 7) for at in range(count)}),
    "own axes": lambda nodes, count: graph(nodes, 9, **{f"a{at}": torch.zeros(nodes + 9 + at) for at in range(count)}),
    "dict": lambda nodes, count: graph(nodes, 9, a={f"a{at}": torch.zeros(1) for at in range(count)}),
    "types": typed,
}


@pytest.mark.parametrize("kind", MANY)
def test_the_work_up_to_the_first_batch_is_linear_in_the_attributes(kind):
    def calls(count):
        graphs = [MANY[kind](nodes, count) for nodes in (3, 5, 4)]
        with cProfile.Profile() as profile:
            unpad(next(iter(FixedSizeDataLoader(graphs, 3))))
        return pstats.Stats(profile).total_calls

    calls(2)
    assert calls(160) < 4.2 * calls(40)


Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Record:
    pair: Pair
    note: str


def test_the_walk_reaches_every_tensor_and_keeps_every_class():
    one = torch.ones(1)
    value = OrderedDict(a=Record(Pair(one, [one * 2, range(3)]), "n"), b=(graph(2, 1), one.max(0)))
    doubled = map_tensors(value, lambda tensor: tensor * 2)
    assert type(doubled) is OrderedDict
    assert doubled["a"] == Record(Pair(one * 2, [one * 4, range(3)]), "n")
    assert torch.equal(doubled["b"][0].x, value["b"][0].x * 2)
    assert (doubled["b"][1].values, value["a"].pair.left) == (2, 1)
    named = [(name, leaf) for name, leaf in leaves(value, "value") if torch.is_tensor(leaf)]
    assert [id(eval(name, {"value": value})) for name, _ in named] == list(map(id, tensors_of(value)))
