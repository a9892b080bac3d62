"""A Gaussian kernel density, and the moments of the samples under its kernel at any point."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchmanifold._math import chunks, matmul, squared_norms
from torchmanifold.fit import eigh
from torchmanifold.geometry.patches import farthest_of
from torchmanifold.search import Sites, farthest, nearest

_EXACT_UP_TO = 4096  # samples
_CELL = 0.4  # bandwidths between the nodes that stand for the samples of a larger cloud
_TAIL = 4.5  # bandwidths
_BLOCK = 64  # adjacent queries that share one list of nodes
_JUMP = 1000  # bandwidths: a wider block would cancel even in float64
_FEWEST_NODES = 256
_NARROW = 12  # up to this D, covariances are formed in full
_POWER_STEPS = 6


class Moments(NamedTuple):
    """Of the samples, weighted by the kernel around each query. Lengths are in bandwidths."""

    mass: Tensor
    support: Tensor  # the number of equal samples that would be as informative
    shift: Tensor  # (n, D) to their mean
    variances: Tensor  # (n, rank), descending
    axes: Tensor  # (n, D, rank)


@dataclass(frozen=True)
class Density:
    nodes: Sites  # one cloud
    masses: Tensor  # (n, 2): the sum of the weights at each node, and of their squares
    bandwidth: float

    def summarised(self) -> "Density":
        """Gather close samples at their centroids, so that a kernel covers a bounded number."""
        nodes = self.nodes
        if len(nodes) <= _EXACT_UP_TO:
            return self
        turns = farthest(nodes, nodes.ids[:1], len(nodes) // 2 + 1, _CELL * self.bandwidth)
        if turns.max() >= len(nodes) // 2:
            return self
        centres = nodes.subset(turns >= 0)
        cells = nearest(centres, 1, nodes)[:, 0]
        masses = self.masses.new_zeros(len(centres), 2).index_add_(0, cells, self.masses)
        arms = (nodes.points - centres.points[cells]) * (self.masses[:, :1] / masses[cells, :1])
        return Density(
            replace(centres, points=centres.points.index_add(0, cells, arms)),
            masses,
            self.bandwidth,
        )

    def moments(self, queries: Tensor, rank: int, guess: Tensor | None = None) -> Moments:
        """For queries in spatial order. ``guess`` holds earlier axes, a start for large D."""
        count, ambient = queries.shape
        shapes = (), (), (ambient,), (rank,), (ambient, rank)
        found = Moments._make(queries.new_empty(count, *shape) for shape in shapes)
        slots = self._blocks(queries)
        for blocks, index in self._nodes_near(queries[slots]):
            own = slots[blocks]
            parts = self._at(queries[own], index, rank, None if guess is None else guess[own])
            for whole, part in zip(found, parts, strict=True):
                whole[own] = part
        return found

    def _blocks(self, queries: Tensor) -> Tensor:
        """Runs of adjacent queries. One that ends at a far jump repeats its last."""
        places = torch.arange(len(queries), device=queries.device)
        jumps = squared_norms(queries - queries.roll(1, 0)) > (_JUMP * self.bandwidth) ** 2
        firsts = places[(places - (places * jumps).cummax(0).values) % _BLOCK == 0]
        lasts = (firsts.roll(-1) - 1) % max(len(queries), 1)
        return (firsts[:, None] + torch.arange(_BLOCK, device=places.device)).minimum(
            lasts[:, None]
        )

    def _nodes_near(self, blocks: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Some blocks at a time, each with all the nodes that its kernels reach."""
        nodes, centres = self.nodes, blocks.mean(1)
        reach = squared_norms(blocks - centres[:, None]).amax(1).sqrt() + _TAIL * self.bandwidth
        pending, k = torch.arange(len(blocks), device=blocks.device), _FEWEST_NODES
        while len(pending):
            if 2 * k > len(nodes):
                index = torch.arange(len(nodes), device=blocks.device).expand(len(pending), -1)
                enough = pending >= 0
            else:
                asked = replace(nodes, points=centres[pending], ids=0 * pending)
                index = nearest(nodes, k, asked)
                enough = farthest_of(nodes, asked, index) >= reach[pending]
            ready = enough.nonzero()[:, 0]
            if len(ready):
                for rows in chunks(ready, index.shape[1] * max(_BLOCK, blocks.shape[2])):
                    yield pending[ready[rows]], index[ready[rows]]
            pending, k = pending[~enough], 2 * k

    def _at(self, queries: Tensor, index: Tensor, rank: int, guess: Tensor | None) -> Moments:
        """``(blocks, queries, D)`` against each block's nodes, as matrix products."""
        origin, ambient = queries[:, :1], queries.shape[2]
        # From a near origin, float32 resolves the tolerance unless products would cancel.
        far = ambient > _NARROW or squared_norms(queries - origin).max() > 400 * self.bandwidth**2
        queries, nodes = (
            (x.double() - origin).div_(self.bandwidth).to(torch.float64 if far else torch.float32)
            for x in (queries, self.nodes.points[index])
        )
        nodes = nodes.clamp_(-2 * _BLOCK * _JUMP, 2 * _BLOCK * _JUMP)  # or they outweigh the floor
        masses = self.masses[index].to(nodes.dtype)
        # The exponent is one product. Its base is 2, since `exp2` is the faster by far.
        own, other = (-squared_norms(x)[..., None] / 2 for x in (queries, nodes))
        ones = torch.ones_like(other)
        left = torch.cat([queries, own, torch.ones_like(own)], 2) / math.log(2)
        kernel = matmul(left, torch.cat([nodes, ones, other], 2).mT).clamp_min_(-58).exp2_()
        columns = [ones, nodes]
        if ambient <= _NARROW:
            columns.append((nodes[..., None] * nodes[:, :, None]).flatten(2))
        sums = _sums(kernel, torch.cat(columns, 2) * masses[..., :1])
        sums = sums.to(torch.promote_types(sums.dtype, origin.dtype))
        mass = sums[..., 0]
        means = sums[..., 1 : 1 + ambient] / mass[..., None]
        if ambient <= _NARROW:
            squares = (sums[..., 1 + ambient :] / mass[..., None]).unflatten(2, (ambient, ambient))
            variances, axes = self._eigh(squares - means[..., None] * means[:, :, None])
        else:
            weights = kernel * masses[:, None, :, 0] / mass[..., None]
            variances, axes = self._leading_axes(nodes, weights, means, rank, guess)
        support = mass.square() / _sums(kernel.square_(), masses[..., 1:])[..., 0]
        found = mass, support, means - queries, variances[..., :rank], axes[..., :rank]
        return Moments._make(part.to(origin.dtype) for part in found)

    def _leading_axes(
        self, nodes: Tensor, weights: Tensor, means: Tensor, rank: int, guess: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Subspace iteration, which forms no D x D matrix."""
        if guess is None:
            random = torch.Generator().manual_seed(0)
            start = torch.randn(nodes.shape[2], rank, generator=random).to(nodes)
            images = start.expand(*means.shape, rank)
        else:
            images = guess.to(nodes)
        for _ in range(_POWER_STEPS if guess is None else 2):
            rows = torch.linalg.qr(images)[0].mT
            scores = (rows.flatten(1, 2) @ nodes.mT).unflatten(1, rows.shape[1:3])
            scores = (scores - rows @ means[..., None]) * weights[:, :, None]
            images = (scores.flatten(1, 2) @ nodes).view(rows.shape).mT
        variances, turns = self._eigh(rows @ images)
        return variances, rows.mT @ turns

    def _eigh(self, matrices: Tensor) -> tuple[Tensor, Tensor]:
        values, vectors = eigh(matrices.flatten(0, 1), self.nodes.backend)
        return values.view(matrices.shape[:-1]), vectors.reshape(matrices.shape)


def _sums(kernel: Tensor, columns: Tensor) -> Tensor:
    """``kernel @ columns``, the way round that is several times as fast for few columns."""
    return matmul(columns.mT.contiguous(), kernel.mT).mT
