"""A dataset on real torch_xla, with transforms there. `.ci/side xla` runs these."""

import pytest
import torch

from fixedbatch import FixedSizeOptions, GraphStore, unpad
from fixedbatch.sources.nested.tensors import tensors_of

from .graphs import in_memory, typed_graphs
from .test_device_gather import shuffled
from .test_transforms import ALL, crystals, molecules

torch_xla = pytest.importorskip("torch_xla")


@pytest.mark.parametrize(
    ("graphs", "make", "transforms"),
    [
        (molecules, GraphStore.from_dataset, ALL.transforms),
        (lambda: crystals("voigt") * 6, GraphStore.from_dataset, ALL.transforms[:3]),
        (lambda: typed_graphs(23), in_memory, []),
    ],
    ids=["molecules", "crystals", "heterogeneous"],
)
def test_epochs_compile_once_and_equal_the_hosts(graphs, make, transforms):
    from torch_xla.debug import metrics

    graphs, more = graphs(), {"batch_transform": type(ALL)(transforms)} if transforms else {}
    loader, host = shuffled(make(graphs).to(torch_xla.device()), **more), shuffled(make(graphs), **more)
    torch_xla.sync()
    metrics.clear_all()
    batches = []
    for _ in range(2):
        for batch in loader:
            torch_xla.sync()
            batches.append(batch)
    assert metrics.metric_data("CompileTime")[0] == 1
    assert metrics.metric_data("TransferFromDeviceTime") is None
    assert [name for name in metrics.counter_names() if name.startswith("aten::")] == []
    for batch, expected in zip(batches, [*host, *host], strict=True):
        assert {tensor.device.type for tensor in tensors_of(batch)} == {"xla"}
        torch.testing.assert_close(tensors_of(batch.cpu()), tensors_of(expected), atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(tensors_of(unpad(batch)), tensors_of(unpad(expected)), atol=1e-5, rtol=1e-5)


def test_padding_is_exact_in_a_large_budget():
    graphs, options = molecules(7), FixedSizeOptions(70_001, 300_007, 8)
    ours, expected = (
        shuffled(GraphStore.from_dataset(graphs).to(device), fixed_size_options=options).first().cpu()
        for device in (torch_xla.device(), "cpu")
    )
    torch.testing.assert_close(tensors_of(ours), tensors_of(expected), atol=0, rtol=0)
