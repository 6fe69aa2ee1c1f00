"""MACE, NequIP, fairchem and SchNetPack themselves: their samples in, their own results out."""

import importlib
import math

import pytest
import torch

from benchmarks import potentials
from fixedbatch import DataLoader, FixedSizeDataLoader, FixedSizeOptions, GraphStore

from .structures import CUTOFF, MIXED, as_fairchem, as_schnetpack, structures

KINDS = {
    "molecules": [shape for shape in MIXED if not shape[1]],
    "cells": [shape for shape in MIXED if shape[1]],
    "mixed": MIXED,
}


@pytest.fixture(autouse=True)
def float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(before)


def frames(kind):
    from ase import Atoms

    return [Atoms(s.atomic_numbers, s.pos, cell=s.cell[0], pbc=s.pbc[0].tolist()) for s in structures(KINDS[kind] * 12)]


def mace_model():
    pytest.importorskip("mace")
    from e3nn.o3 import Irreps
    from mace import modules

    model = modules.ScaleShiftMACE(
        atomic_inter_scale=1.3,
        atomic_inter_shift=0.2,
        r_max=CUTOFF,
        num_bessel=4,
        num_polynomial_cutoff=5,
        max_ell=2,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        interaction_cls_first=modules.RealAgnosticDensityInteractionBlock,
        num_interactions=2,
        num_elements=len(potentials.ELEMENTS),
        hidden_irreps=Irreps("2x0e + 2x1o"),
        MLP_irreps=Irreps("4x0e"),
        atomic_energies=-torch.arange(6.0).numpy(),
        avg_num_neighbors=6.0,
        atomic_numbers=list(potentials.ELEMENTS),
        correlation=2,
        gate=torch.nn.functional.silu,
        radial_MLP=[8],
        pair_repulsion=True,
    )
    return model, lambda batch: model(batch.to_dict(), training=True, compute_stress=True)


def nequip_model():
    pytest.importorskip("nequip")
    from nequip.model import NequIPGNNModel
    from nequip.utils.global_state import set_global_state

    set_global_state()
    names = list(potentials.ELEMENTS.values())
    model = NequIPGNNModel(
        seed=0,
        model_dtype="float64",
        type_names=names,
        r_max=CUTOFF,
        num_layers=2,
        num_features=4,
        radial_mlp_width=8,
        avg_num_neighbors=6.0,
        per_type_energy_shifts=dict.fromkeys(names, -1.0),
    )
    return model.train(), lambda batch: {**(out := model(batch)), "energy": out["total_energy"]}


@pytest.fixture(scope="module", params=["mace", "nequip"])
def library(request):
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    made = {"mace": mace_model, "nequip": nequip_model}[request.param]
    try:
        return (*(getattr(potentials, f"{request.param}_{what}") for what in ("samples", "loader")), *made())
    finally:
        torch.set_default_dtype(before)


def physics(model, out, like):
    """The real rows of each result, and the gradients of a loss on all three."""
    real = {key: out[key][: len(like[key])] for key in ("energy", "forces", "stress")}
    weights = {name: each for name, each in model.named_parameters() if each.requires_grad and each.numel()}
    loss = sum((value - 1).square().mean() for value in real.values())
    slopes = torch.autograd.grad(loss, list(weights.values()), allow_unused=True)
    return {**real, **{name: slope for name, slope in zip(weights, slopes) if slope is not None}}


@pytest.mark.parametrize("padding", [0.01, 0.5, 0.95])
@pytest.mark.parametrize("kind", ["molecules", "cells"])
def test_padding_changes_no_result(library, kind, padding, record_property):
    make, their_loader, model, run = library
    samples = make(frames(kind)[: 60 if padding < 0.1 else 5], CUTOFF)
    (theirs,) = their_loader(samples, len(samples), False)
    nodes, edges = (math.ceil(rows / (1 - padding)) for rows in (len(theirs["batch"]), theirs["edge_index"].size(1)))
    options = FixedSizeOptions(nodes, edges, math.ceil(len(samples) / (1 - padding)))
    options.num_nodes = max(nodes, len(theirs["batch"]) + options.num_graphs - len(samples) + 1)
    (ours,) = FixedSizeDataLoader(samples, fixed_size_options=options)
    assert type(ours) is type(theirs)
    assert 1 - ours["edges_mask"].double().mean() == pytest.approx(padding, abs=0.005)
    expected, out = run(theirs), run(ours)
    assert all(out[key].isfinite().all() for key in ("energy", "forces", "stress"))
    found, expected = physics(model, out, expected), physics(model, expected, expected)
    torch.testing.assert_close(found, expected, rtol=1e-9, atol=1e-9)
    record_property("gaps", {key: float((found[key] - value).abs().max()) for key, value in expected.items()})


def assert_begins_with(ours, theirs, keys):
    for key in keys:
        if torch.is_tensor(theirs[key]):
            torch.testing.assert_close(ours[key][tuple(map(slice, theirs[key].shape))], theirs[key], rtol=0, atol=0)
        else:
            assert ours[key][: len(theirs[key])] == theirs[key], key


def each_batch(samples, tmp_path):
    """From each kind of source, the padded batches with the samples that they hold."""
    for dataset, workers in ((samples, 0), (samples, 1), (GraphStore.write(samples, tmp_path), 0)):
        for batch in FixedSizeDataLoader(dataset, 5, shuffle=True, num_workers=workers):
            yield batch, [samples[at] for at in batch["graph_ids"] if at >= 0]


def test_batches_are_the_librarys_own(library, tmp_path):
    make, their_loader, _, run = library
    samples = make(frames("mixed")[:10], CUTOFF)
    for ours, group in each_batch(samples, tmp_path):
        (theirs,) = their_loader(group, len(group), False)
        keys = list(theirs) if isinstance(theirs, dict) else theirs.keys
        assert_begins_with(ours, theirs, keys)
        assert_begins_with(DataLoader(group, len(group)).first(), theirs, keys)
        torch.testing.assert_close(run(ours)["energy"][: len(group)], run(theirs)["energy"])


def test_the_loss_of_mace_is_finite_with_free_slots():
    model, run = mace_model()
    from mace.modules import WeightedEnergyForcesStressLoss

    samples = potentials.mace_samples(frames("mixed")[:2], CUTOFF)
    batch = FixedSizeDataLoader(samples, 6).first("cpu")
    assert (batch.num_graphs, batch.num_nodes) == (6, len(batch.positions))
    WeightedEnergyForcesStressLoss()(batch, run(batch)).backward()
    assert all(each.grad.isfinite().all() for each in model.parameters() if each.grad is not None)


def test_fairchem_collates_alike(tmp_path):
    data = pytest.importorskip("fairchem.core.datasets.atomic_data")
    samples = []
    for at, graph in enumerate(structures()):
        whole = {
            key: torch.ones(graph.num_nodes if key in ("fixed", "tags") else 1).long()
            for key in ("fixed", "tags", "charge", "spin")
        }
        samples.append(data.AtomicData(**as_fairchem(graph), **whole, sid=f"s{at}", dataset="omat"))
    for ours, group in each_batch(samples, tmp_path):
        theirs = data.atomicdata_list_to_batch(group)
        assert type(ours) is type(theirs)
        assert ours.dataset == ["omat"] * 5
        ours.to("cpu").validate()
        assert_begins_with(ours, theirs, theirs.keys())


def test_schnetpack_collates_and_computes_alike(tmp_path, monkeypatch):
    if importlib.util.find_spec("schnetpack") is None:
        pytest.skip("SchNetPack is not installed")
    module = torch.utils.data.dataloader
    monkeypatch.setattr(module, "T_co", module._T_co, raising=False)  # SchNetPack imports it by its old name.
    import schnetpack as spk

    samples = [as_schnetpack(graph) for graph in structures()]
    for sample in samples:
        order = sample["_idx_i"].argsort()
        sample.update({key: sample[key][order] for key in ("_idx_i", "_idx_j", "_offsets")})
        spk.transform.CollectAtomTriples()(sample)
    torch.set_default_dtype(torch.float32)  # Its layers can be made in no other.
    model = spk.model.NeuralNetworkPotential(
        spk.representation.PaiNN(8, 2, spk.nn.GaussianRBF(4, CUTOFF), spk.nn.CosineCutoff(CUTOFF)),
        [spk.atomistic.Strain(), spk.atomistic.PairwiseDistances()],
        [
            spk.atomistic.Atomwise(8, aggregation_mode="avg", output_key="energy"),
            spk.atomistic.Forces(calc_stress=True),
        ],
    ).double()
    for ours, group in each_batch(samples, tmp_path):
        (theirs,) = spk.data.AtomsLoader(group, len(group))
        assert_begins_with(ours, theirs, theirs)
        expected = model(theirs)
        torch.testing.assert_close(
            physics(model, model(ours), expected), physics(model, expected, expected), rtol=1e-9, atol=1e-9
        )
