"""Search in plain torch, tile by tile: the reference, and the path for large D on a GPU."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from torchmanifold._math import chunks, product_dtype, squared_norms
from torchmanifold.search.pairs import PairTest, pair_curvature, split_chords
from torchmanifold.search.sites import Arranged, Layout, Sites, compact

_SPARE = 8  # candidates beyond k that exact differences get to decide among
_NARROW = 8  # up to this D, explicit chords cost no more than matrix products


def arrange(points: Tensor, ids: Tensor, count: int, merge: bool) -> Layout:
    ids = torch.where(points.isfinite().all(1), ids, count)
    keys = ids
    if merge:
        words = (points + 0).view(torch.int32)  # + 0 turns -0 into 0
        salt = torch.arange(1, words.shape[1] + 1, device=ids.device) * 0x2545F4914F6CDD1D
        hashes = torch.cat([_hash(words[rows], salt) for rows in chunks(words, len(salt))])
        free = 63 - count.bit_length()
        keys = ids << free | (hashes >> (64 - free)) & ((1 << free) - 1)
    return compact(points, ids, count, keys.argsort(stable=True), merge)


def nearest(sites: Sites, queries: Sites, k: int) -> Tensor:
    points, asked = sites.points.detach(), queries.points.detach()
    # Products of float32 coordinates are exact enough in float64 to need no check, and so no wait.
    widened = points.is_cuda and points.dtype == torch.float32
    centred = _centred(sites, sites, torch.float64 if widened else product_dtype(points))
    centred_queries = centred if queries is sites else _centred(queries, sites, centred.dtype)
    norms = centred.square().sum(1)
    rounding = 4 * torch.finfo(centred.dtype).eps * (4 + points.shape[1] ** 0.5)

    found = torch.full((len(queries), k), -1, dtype=torch.int32, device=points.device)
    for rows, columns, foreign in _tiles(sites, queries.ids, queries is sites, 1):
        # The squared distance less the query's norm, rounded down.
        shifted = norms[columns] * (1 - rounding)
        scores = torch.addmm(shifted, centred_queries[rows], centred[columns].T, alpha=-2)
        if foreign is not None:
            scores.masked_fill_(foreign, torch.inf)
        scores, candidates = scores.topk(min(k + _SPARE, scores.shape[1]), largest=False)
        distances = _distances(asked[rows], points[columns], candidates)
        if foreign is not None:
            distances.masked_fill_(foreign.gather(1, candidates), torch.inf)
        distances, ranks = distances.topk(min(k, distances.shape[1]), largest=False)
        candidates = candidates.gather(1, ranks)

        if not widened:  # redo the rows where cancellation may have hidden a neighbour
            left_out = scores[:, -1] + centred_queries[rows].square().sum(1) * (1 - rounding)
            unsure = ~(distances[:, -1].square() <= left_out.clamp_min(0))
            exact = torch.cdist(
                asked[rows][unsure], points[columns], compute_mode="donot_use_mm_for_euclid_dist"
            )
            if foreign is not None:
                exact.masked_fill_(foreign[unsure], torch.inf)
            distances[unsure], candidates[unsure] = exact.topk(ranks.shape[1], largest=False)
        found[rows, : ranks.shape[1]] = torch.where(
            distances < torch.inf, candidates + columns.start, -1
        )
    return found


def ranked(searched: Arranged, asking: Arranged, index: Tensor) -> tuple[Tensor, Tensor]:
    queries, points = (part.sites.points.detach() for part in (asking, searched))
    distances = _distances(queries, points, index.clamp_min(0)).masked_fill_(index < 0, torch.inf)
    distances, ranks = distances.sort(dim=1, stable=True)
    rows = searched.rows[index].where(index >= 0, -1).gather(1, ranks)
    return distances[asking.of_row], rows[asking.of_row]


def partners(sites: Sites, test: PairTest, asking: Tensor, openings: Tensor | None) -> Tensor:
    points, (ambient, dim) = sites.points, test.frames.shape[1:]
    explicit = openings is None or ambient <= _NARROW
    centred = points if explicit else _centred(sites, sites, torch.float64)
    found = torch.full_like(asking, -1, dtype=torch.int32)
    depth = ambient * dim if explicit else 2 * dim
    for rows, columns, foreign in _tiles(
        sites, sites.ids[asking], len(asking) == len(sites), depth
    ):
        own = asking[rows, None]
        if explicit:
            squared, across = split_chords(points[columns] - points[own], test.frames[own])
        else:
            frames = test.frames[asking[rows]].to(centred.dtype)
            squared, across = _split_by_products(centred[asking[rows]], frames, centred[columns])
        scores = pair_curvature(test, squared, across, own, columns)
        allowed = (squared > test.cuts[own].square()) & (scores > 0)
        if foreign is not None:
            allowed &= ~foreign
        best, partner = torch.where(allowed, scores, 0).max(1)
        found[rows] = torch.where(best > 0, partner + columns.start, -1)
    return found


def farthest(sites: Sites, starts: Tensor, count: int, spacing: float) -> Tensor:
    turns = torch.full_like(sites.ids, -1)
    for cloud, (first, last) in enumerate(itertools.pairwise(sites.bounds[:-1].tolist())):
        points, site = sites.points[first:last], starts[cloud] - first
        gaps = torch.full_like(points[:, 0], torch.inf)
        for turn in range(min(count, last - first)):
            turns[first + site] = turn
            gaps = torch.minimum(gaps, squared_norms(points - points[site]))
            gaps[site] = -1
            site = gaps.argmax()
            if gaps[site] < spacing**2:
                break
    return turns


def _hash(words: Tensor, salt: Tensor) -> Tensor:
    mixed = (words + salt) * 0x5851F42D4C957F2D
    return ((mixed ^ (mixed >> 32)) * 0x2545F4914F6CDD1D).sum(1)


def _centred(moved: Sites, reference: Sites, dtype: torch.dtype) -> Tensor:
    """Coordinates from near the middle of each cloud, where products cancel least."""
    fractions = torch.linspace(0, 0.999, 9, device=moved.ids.device, dtype=dtype)
    samples = reference.bounds[:-1, None] + (reference.bounds.diff()[:, None] * fractions).long()
    centres = reference.points.detach()[samples.clamp_max(len(reference) - 1)]
    centres = centres.nan_to_num(0).sort(1).values[:, 4]
    return moved.points.detach().to(dtype) - centres[moved.ids]


def _tiles(
    sites: Sites, ids: Tensor, aligned: bool, depth: int
) -> Iterator[tuple[slice, slice, Tensor | None]]:
    """Rows of queries, the sites that their clouds may hold, and which of those are foreign."""
    step = chunks(ids, min(len(sites), sites.longest) * depth)[0].stop
    step = min(max(step, 128 // depth), max(sites.longest, 256))
    for start in range(0, len(ids), step):
        rows = slice(start, start + step)
        if aligned and ids.device.type != "cpu":
            low, high = max(0, start - sites.longest), min(len(sites), rows.stop + sites.longest)
        else:
            first, last = int(ids[rows][0]), int(ids[rows][-1])
            low, high = int(sites.bounds[first]), int(sites.bounds[last + 1])
            if first == last and low < high:
                yield rows, slice(low, high), None
                continue
        if low < high:
            dead = ids[rows, None] == sites.count
            yield rows, slice(low, high), (ids[rows, None] != sites.ids[low:high]) | dead


def _distances(queries: Tensor, points: Tensor, candidates: Tensor) -> Tensor:
    distances = points.new_empty(candidates.shape)
    for rows in chunks(candidates, candidates.shape[1] * points.shape[1]):
        near = points.index_select(0, candidates[rows].flatten()).unflatten(
            0, candidates[rows].shape
        )
        distances[rows] = squared_norms(near.sub_(queries[rows, None])).sqrt()
    return distances


def _split_by_products(own: Tensor, frames: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """``split_chords`` for all pairs, with the normal part rounded down."""
    norms = own.square().sum(1, keepdim=True) + others.square().sum(1)
    squared = torch.addmm(norms, own, others.T, alpha=-2)
    along = frames.mT @ others.T - frames.mT @ own[..., None]
    return squared, squared - along.square().sum(1) - 16 * torch.finfo(own.dtype).eps * norms
