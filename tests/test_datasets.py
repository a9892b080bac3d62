import math

import pytest
import reference
import torch
from scipy import stats
from torch.testing import assert_close

from torchmanifold import datasets as ds

f64 = torch.float64
SHAPES = [getattr(ds, name) for name in ds.__all__ if name != "Sample"]


@pytest.mark.parametrize("shape", SHAPES)
def test_geometry_predicts_the_neighbours(shape):
    """To second order, a chord rises from the tangent space by II(u, u) / 2."""
    sample = shape(20000, dtype=f64).lift(12)
    chords = sample.points[1:] - sample.points[:40, None]
    lengths = chords.norm(dim=2)
    chords = chords[torch.arange(40), lengths.where(lengths > 1e-4, torch.inf).argmin(1)]
    u = (chords[:, None] @ sample.frames[:40])[:, 0]
    rise = chords - (sample.frames[:40] @ u[..., None])[..., 0]
    predicted = torch.einsum("nabx,na,nb->nx", sample.second_fundamental_form[:40], u, u) / 2
    assert (rise - predicted).norm() < 0.03 * predicted.norm()
    assert_close(
        sample.frames.mT @ sample.frames, torch.eye(sample.dim, dtype=f64).expand(20000, -1, -1)
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_reach_is_the_least_federer_ratio(shape):
    sample = shape(2500, dtype=f64)
    ratios = reference.federer_ratios(sample.points, sample.frames)
    least = ratios.where(torch.cdist(sample.points, sample.points) > 1e-3, torch.inf).min()
    assert sample.reach * (1 - 1e-6) <= least < sample.reach * 1.1


def test_reaches_that_have_a_closed_form():
    assert ds.dumbbell(0).reach == pytest.approx(0.1, rel=1e-7)
    assert ds.dumbbell(0, neck=0.25).reach == pytest.approx(0.25, rel=1e-7)
    # A polar curve r(t) has curvature (r - r'') / r^2 where r' = 0.
    assert ds.bumped_sphere(0).reach == pytest.approx(1.15**2 / (1.15 + 0.15 / 0.25**2), rel=1e-6)


def test_samples_are_uniform_in_volume():
    x, y, z = ds.torus(20000, dtype=f64).points.T
    tube = torch.atan2(z, torch.hypot(x, y) - 2)
    assert stats.kstest((tube + 0.35 * tube.sin()) / math.tau + 0.5, "uniform").pvalue > 0.01
    trace = ds.so3(20000, dtype=f64).points[:, ::4].sum(1)
    angle = ((trace - 1) / 2).acos()
    assert stats.kstest((angle - angle.sin()) / math.pi, "uniform").pvalue > 0.01
    assert stats.kstest((ds.sphere(20000).points[:, 0] + 1) / 2, "uniform").pvalue > 0.01


@pytest.mark.parametrize("shape", SHAPES)
def test_seeds(shape):
    assert shape(50, seed=1).points.equal(shape(50, seed=1).points)
    assert not shape(50, seed=1).points.equal(shape(50, seed=2).points)
    assert len(shape(0).points) == 0


def test_noise_models():
    clean = ds.torus(20000, dtype=f64).lift(5)
    assert (clean.with_gaussian_noise(0.1).points - clean.points).std().item() == pytest.approx(
        0.1, rel=0.02
    )
    steps = clean.with_perpendicular_noise(0.1).points - clean.points
    assert (steps[:, None] @ clean.frames).abs().max() < 1e-12
    assert stats.kstest((steps.norm(dim=1) / 0.1) ** 3, "uniform").pvalue > 0.01
    cluttered = clean.with_clutter(0.2)
    assert cluttered.on_manifold.tolist() == [True] * 20000 + [False] * 5000
    clutter = cluttered.points[20000:, 0]
    assert (
        stats.kstest((clutter - clutter.min()) / (clutter.max() - clutter.min()), "uniform").pvalue
        > 0.01
    )
