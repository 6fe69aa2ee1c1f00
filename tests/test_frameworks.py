"""Real `torchrun`, Lightning and Accelerate, on loopback."""

import json
import socket

import pytest
import torch
from torch.utils.data import DistributedSampler
from torch_geometric.data import Batch

from examples import ddp
from fixedbatch import FixedSizeDataLoader

from .laws import order_of
from .loaders import COUNT, LOADERS
from .test_examples import run_example


def torchrun(ranks):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    return [
        "-m",
        "torch.distributed.run",
        f"--nproc_per_node={ranks}",
        "--master_addr=127.0.0.1",
        f"--master_port={port}",
    ]


@pytest.fixture(autouse=True)
def _loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


def test_two_ranks_learn_what_one_process_does(tmp_path):
    run_example("ddp", str(tmp_path / "weights.pt"), launcher=torchrun(2))
    graphs, model = ddp.make_graphs_and_model()
    ranks = [
        FixedSizeDataLoader(graphs, ddp.BATCH_SIZE, sampler=DistributedSampler(graphs, 2, rank)) for rank in (0, 1)
    ]
    optimizer = torch.optim.SGD(model.parameters(), lr=ddp.RATE)
    for _ in range(ddp.EPOCHS):
        for one, other in zip(*map(order_of, ranks)):
            batch = Batch.from_data_list([graphs[index] for index in one + other])
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch.y).backward()
            optimizer.step()
        assert len(other) < len(one) < ddp.BATCH_SIZE - 1
    torch.testing.assert_close(torch.load(tmp_path / "weights.pt"), model.state_dict(), rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("ranks", [1, 2])
def test_lightning_and_accelerate(ranks, tmp_path):
    launcher = torchrun(ranks) if ranks > 1 else ()
    run_example("../tests/jobs/frameworks", str(tmp_path), needs=["lightning", "accelerate"], launcher=launcher)
    seen = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]

    def graphs(name, steps=slice(None)):
        return sorted(index for rank in seen for ids in rank[name][steps] for index in ids)

    (steps,) = {len(rank["whole train"]) // 2 for rank in seen}
    assert graphs("whole train", slice(steps)) == graphs("whole train", slice(steps, None)) == list(range(101))
    for name in ("whole validate", "whole predict", "accelerate 0", "accelerate 1"):
        assert graphs(name) == list(range(101)), name
    every_loader = [name for name in seen[0] if name.count(" ") > 1]
    assert len(every_loader) == 2 * (len(LOADERS) + 2) + 1
    for name in every_loader:
        assert graphs(name) == list(range(COUNT)), name
        assert len({len(rank[name]) for rank in seen}) == 1, name
    assert graphs("grouped validate") == [*range(5), *range(50, 55)]
    for rank in seen:
        assert rank["whole train"][:steps] != rank["whole train"][steps:]
        assert rank["resumed train"] == rank["whole train"][3:]
        assert rank["whole indices"] == rank["whole predict"]
        assert rank["accelerate 0"] != rank["accelerate 1"]
