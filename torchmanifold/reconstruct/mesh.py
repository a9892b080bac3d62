"""A simplicial complex, and what its facets say about it."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Mesh:
    """What ``triangulate`` built.

    Attributes:
        vertices: ``(V, D)`` on the fitted manifold, differentiable in the points.
        simplices: ``(S, d + 1)`` rows of ``vertices``. They are oriented alike wherever that is
            possible, and outward around a hypersurface.
        index: ``(V,)`` ascending rows of the points that became the vertices.
        inconsistent: ``(I, d + 1)`` simplices that only some of their vertices agree on. They are
            left out of ``simplices``, where they may leave holes.
        spacing: The least distance between vertices that was asked for, or chosen.
    """

    vertices: Tensor
    simplices: Tensor
    index: Tensor
    inconsistent: Tensor
    spacing: float

    def __repr__(self) -> str:
        return (
            f"Mesh(vertices={tuple(self.vertices.shape)}, simplices={tuple(self.simplices.shape)}, "
            f"euler_characteristic={self.euler_characteristic}, boundary={len(self.boundary)}, "
            f"inconsistent={len(self.inconsistent)})"
        )

    @property
    def boundary(self) -> Tensor:
        """``(B, d)`` facets that lie in only one simplex. A closed manifold has none."""
        facets = faces_of(self.simplices, self.simplices.shape[1] - 1)
        labels = label_rows(facets)
        return facets[labels.bincount()[labels] == 1]

    @property
    def euler_characteristic(self) -> int:
        """Of the simplices and all their faces: 2 for a sphere, and 0 for a torus."""
        sizes = range(1, self.simplices.shape[1] + 1)
        counts = (len(label_rows(faces_of(self.simplices, size)).bincount()) for size in sizes)
        return sum((-1) ** order * count for order, count in enumerate(counts))


def label_rows(rows: Tensor) -> Tensor:
    """Equal labels, from 0, for equal rows of indices. ``unique(dim=0)`` is far slower."""
    labels = torch.zeros_like(rows[:, 0])
    for column in rows.T:
        labels = (labels << 31 | column).unique(return_inverse=True)[1]
    return labels


def oriented(simplices: Tensor, vertices: Tensor) -> Tensor:
    """Ascending ``simplices``, some with two vertices swapped so that neighbours agree."""
    from torchmanifold.geometry.propagation import join  # Numba takes a moment to load

    count, corners = simplices.shape
    labels, order = label_rows(faces_of(simplices, corners - 1)).sort(stable=True)
    twins = (labels[1:] == labels[:-1]).nonzero()[:, 0]
    one, other = order[twins], order[twins + 1]
    links = simplices.new_zeros(count * corners).index_put_((one,), other // corners)
    # Neighbours agree if they give their facet opposite signs, which alternate along a simplex.
    agree = 2 * ((one % corners + other % corners) % 2) - 1
    grades = torch.zeros_like(links).index_put_((one,), agree).to(torch.int8)
    joined = join(*(part.view(count, corners).cpu().numpy() for part in (links.int(), grades)))
    pieces, flips = (torch.from_numpy(part).to(simplices.device) for part in joined)

    if vertices.shape[1] == corners:  # by the divergence theorem, outward encloses a volume
        places = vertices.detach().double()[simplices]
        centres = places.new_zeros(count, corners).index_add_(0, pieces, places.mean(1))
        centres = centres[pieces] / pieces.bincount()[pieces, None]
        volumes = torch.linalg.det(places - centres[:, None]) * (1 - 2 * flips.long())
        flips ^= torch.zeros_like(volumes).index_add_(0, pieces, volumes)[pieces] < 0
    return simplices.where(~flips[:, None], simplices[:, [1, 0, *range(2, corners)]])


def faces_of(simplices: Tensor, size: int) -> Tensor:
    """Those with ``size`` vertices, ascending, simplex by simplex."""
    choices = list(itertools.combinations(range(simplices.shape[1]), size))
    return simplices.sort(1).values[:, simplices.new_tensor(choices)].flatten(0, 1)
