import pytest
import torch

import fixedbatch
from fixedbatch import FixedSizeDataLoader, FixedSizeOptions, FixedSizeStrategy

from .graphs import graph, random_graphs, typed_graphs

GRAPHS = random_graphs(300)


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_the_report_agrees_with_the_masks(strategy):
    loader = FixedSizeDataLoader(GRAPHS, None, True, FixedSizeOptions(100, 200, 8), strategy)
    before, batches, report = loader.report(), list(loader), loader.report()
    assert before == report
    short = strategy is not FixedSizeStrategy.BinPack and batches[-1].graphs_mask.sum() < 7
    for label, rows in (("nodes", 100), ("edges", 200), ("graphs", 8)):
        masks = torch.cat([batch[f"{label}_mask"] for batch in batches[: len(batches) - int(short)]])
        assert report.axes[label][:2] == (rows, pytest.approx(masks.double().mean().item()))
    assert (report.num_batches, report.lower_bound) == (len(batches), 43)
    assert f"{report.fill['nodes']:.1%}" in str(report)


@pytest.mark.parametrize(
    ("graphs", "options", "strategy", "limit"),
    [
        (GRAPHS, FixedSizeOptions.from_dataset(GRAPHS, 16), "PadToMax", "graph slots run out"),
        ([*GRAPHS, graph(200, 400)], FixedSizeOptions(260, 560, 4), "PadToMax", "the largest graph needs"),
        (GRAPHS, FixedSizeOptions(100, 900, 50), "BinPack", "the nodes run out before the edges"),
        (GRAPHS, FixedSizeOptions(40, 80, 20), "StreamPack", "the order is kept"),
    ],
)
def test_the_suggestion_does_what_it_says(graphs, options, strategy, limit):
    report = FixedSizeDataLoader(graphs, None, True, options, strategy).report()
    assert limit in report.limit
    arguments, promised = report.suggestion[:-1].rsplit(" (", 1)
    arguments = {"fixed_size_strategy": strategy, **eval(f"dict({arguments})", dict(vars(fixedbatch)))}
    fill = FixedSizeDataLoader(graphs, shuffle=True, **arguments).report().fill
    assert min(fill["nodes"], fill["edges"]) == pytest.approx(float(promised.split("%")[0]) / 100, abs=0.01)
    assert min(fill["nodes"], fill["edges"]) > min(report.fill["nodes"], report.fill["edges"])


def test_a_good_budget_gets_no_advice():
    assert FixedSizeDataLoader(GRAPHS, 31, True).report().suggestion is None


def test_the_plot_has_two_panels_for_each_axis():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    report = FixedSizeDataLoader(typed_graphs(30), 4).report()
    figure = report.plot()
    figure.canvas.draw()
    titles = [panel.get_title() for panel in figure.axes if panel.get_title()]
    assert titles == [f"{fill:.1%} full" for fill in list(report.fill.values())[:-1]]
    assert sum(panel.get_visible() for panel in figure.axes) == 8
    pyplot.close(figure)
