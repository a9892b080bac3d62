"""Whole graphs under torch.compile, and CUDA graphs."""

import pytest
import torch
from test_losses import blob, knn_edges, with_gradient
from torch.testing import assert_close

import torchmanifold as tm
from torchmanifold import datasets as ds


def shared(points, **options):
    patches = tm.local_patches(points, 2, **options)
    total = tm.residual_loss(patches) + tm.reach_loss(patches, target=0.8) + tm.reach_loss(patches)
    total = total + tm.curvature_loss(patches, kind="gaussian", penalty="huber")
    total = total + tm.tangent_loss(lambda x: x.sin(), patches)
    return total + tm.smoothness_loss(points.cos(), patches)


def inputs(name, points):
    device = points.device
    return {
        "plain": dict,
        "mask": lambda: {"mask": torch.arange(300, device=device) % 7 > 0},
        "batch": lambda: {"batch": torch.arange(300, device=device) % 2, "batch_size": 2},
        "graph": lambda: {"edge_index": knn_edges(points, 20)},
        "reference": lambda: {"reference": blob(500, 1).to(points)},
    }[name]()


@pytest.fixture(autouse=True)
def _forget_graphs():
    yield
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["plain", "mask", "batch", "graph", "reference"])
def test_every_loss_is_one_graph(device, name):
    points = blob().to(device)
    compiled, options = (
        torch.compile(shared, fullgraph=True, backend="aot_eager"),
        inputs(name, points),
    )
    assert_close(
        with_gradient(compiled, points, **options), with_gradient(shared, points, **options)
    )


@pytest.mark.parametrize(
    "module",
    [
        tm.nn.ReachLoss(3),
        tm.nn.CurvatureLoss(3),
        tm.nn.SoftReach(3),
        tm.nn.SecondFundamentalForm(3),
        tm.nn.TangentProjector(3),
    ],
    ids=lambda module: type(module).__name__,
)
def test_modules_follow_a_changing_batch_size_in_many_dimensions(module):
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    points = ds.so3(400, dtype=torch.float64).with_gaussian_noise(0.01).points
    with torch._dynamo.config.patch(recompile_limit=2):
        for count in (200, 230, 260, 290):
            assert_close(
                with_gradient(compiled, points[:count]), with_gradient(module, points[:count])
            )


def test_a_training_step_with_a_bank_under_the_default_compiler():
    def run(wrap):
        bank, loss = tm.nn.MemoryBank(256, 3), tm.nn.ResidualLoss(2)
        step = wrap(lambda x: loss(2 * x, **bank(2 * x)))
        return [with_gradient(step, batch) for batch in blob().float().split(100)]

    assert_close(run(lambda f: torch.compile(f, fullgraph=True)), run(lambda f: f))


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["plain", "mask", "batch", "graph", "reference"])
def test_losses_never_wait_and_replay_in_a_cuda_graph(name):
    points = blob().float().cuda()
    options, stream = inputs(name, points), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        with_gradient(shared, points, **options)
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # capture fails at any wait
        captured = with_gradient(shared, points, **options)
    points.mul_(torch.tensor([1.0, 1.1, 0.9], device="cuda"))
    graph.replay()
    assert_close(captured, with_gradient(shared, points, **options), rtol=1e-3, atol=1e-3)
