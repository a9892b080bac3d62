"""Slow, obvious versions of the mathematics, which share no code with the library."""

import itertools

import numpy as np
import torch


def nearest_distances(points, queries, k):
    distances = (queries.double()[:, None] - points.double()).norm(dim=2).sort(1).values
    return torch.nn.functional.pad(distances, (0, k), value=torch.inf)[:, :k]


def federer_ratios(points, frames):
    """(n, n): the reach that each ordered pair implies."""
    chords = points.double() - points.double()[:, None]
    across = chords - chords @ frames.double() @ frames.double().mT
    return (chords.square().sum(2) / (2 * across.norm(dim=2))).nan_to_num(torch.inf, torch.inf)


def patch(points, row, dim, k, degree):
    """The foot, the projector, and II as an ambient (D, D, D) tensor, by SVD and lstsq."""
    points = points.double().cpu().numpy()
    offsets = points - points[row]
    offsets = offsets[np.argsort(np.linalg.norm(offsets, axis=1))[:k]]
    radius = np.linalg.norm(offsets[-1])
    offsets = offsets / radius
    weights = np.maximum(0, 1 - (offsets**2).sum(1))
    roots = np.sqrt(weights)[:, None]
    axes = np.linalg.svd(roots * (offsets - np.average(offsets, 0, weights)))[2][:dim]
    u = offsets @ axes.T
    terms = [
        term
        for order in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(dim), order)
    ]
    design = np.stack([u[:, list(term)].prod(1) for term in terms], 1)
    fitted = dict(zip(terms, np.linalg.lstsq(roots * design, roots * offsets)[0], strict=True))
    jacobian = np.stack([fitted[a,] for a in range(dim)], 1)
    inverse = np.linalg.pinv(jacobian)
    projector = jacobian @ inverse
    hessian = np.zeros((dim, dim, points.shape[1]))
    for a, b in itertools.product(range(dim), repeat=2):
        hessian[a, b] = (1 + (a == b)) * fitted.get((min(a, b), max(a, b)), 0)
    hessian -= hessian @ projector
    form = np.einsum("abx,ai,bj->ijx", hessian, inverse, inverse) / radius
    return [torch.from_numpy(x) for x in (points[row] + radius * fitted[()], projector, form)]


def ambient_form(frames, form):
    return torch.einsum("...ia,...abx,...jb->...ijx", frames, form, frames)


def grid(side, axis=2):
    """A flat grid of unit width, with one coordinate 0."""
    ticks = torch.linspace(0, 1, side, dtype=torch.float64)
    flat = torch.nn.functional.pad(torch.cartesian_prod(ticks, ticks), (0, 1))
    return flat.roll(axis + 1, 1)


def rotation(size):
    return torch.linalg.qr(torch.randn(size, size, dtype=torch.float64))[0]
