"""One search and fit at a fixed scale, for losses to share. It never waits for the device."""

from dataclasses import dataclass
from typing import TypedDict

from torch import Tensor

from torchmanifold._cloud import Array, Cloud, full_precision, pack
from torchmanifold._math import safe_divide
from torchmanifold.fit import Fit, coefficient_count, random_unevenness
from torchmanifold.geometry import segments
from torchmanifold.geometry.checks import check_dim, check_shape, fixed_scale
from torchmanifold.geometry.patches import Fitter
from torchmanifold.search import (
    Arranged,
    Sites,
    arrange,
    check_edges,
    graph_neighbours,
    match_clouds,
)

CURVED_FIELDS = ("frames", "form", "offset", "radius", "misfit")
ALL_FIELDS = (*CURVED_FIELDS, "unevenness")


class Neighbourhoods(TypedDict, total=False):
    """The keyword arguments of ``local_patches``, which every loss takes too."""

    k: int | None
    mask: Array | None
    batch: Array | None
    batch_size: int | None
    edge_index: Array | None
    reference: Array | None
    reference_mask: Array | None
    reference_batch: Array | None


@dataclass(frozen=True, eq=False, repr=False)
class Patches:
    """A quadric at each point. Pass it to several losses in place of the points."""

    dim: int
    k: int
    cloud: Cloud
    arranged: Arranged
    reference: Sites | None
    fit: Fit
    finite: Tensor  # whether all the input is, padding aside

    def __repr__(self) -> str:
        shape = (*self.cloud.row_shape, self.cloud.ambient)
        return f"Patches(points={shape}, dim={self.dim}, k={self.k})"

    @property
    def sites(self) -> Sites:
        return self.arranged.sites

    def by_row(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.arranged.of_row)

    def unevenness(self) -> Tensor:
        """At each site: about 1 for random points, and more in clumps and beside gaps.

        Clumps fit a quadric too well, and gaps hide curvature. As a factor of a loss, this makes
        both cost more than they save.
        """
        return self.fit["unevenness"] / random_unevenness(self.dim, self.k)

    def sizes(self) -> Tensor:
        """``(count + 1,)`` RMS radii of the clouds that the neighbours come from."""
        sites = self.sites if self.reference is None else self.reference
        shares = safe_divide(1, sites.bounds.diff().to(sites.points.dtype))
        return segments.size(sites, shares[sites.ids])[0]


def local_patches(
    points: Array,
    dim: int,
    *,
    k: int | None = None,
    mask: Array | None = None,
    batch: Array | None = None,
    batch_size: int | None = None,
    edge_index: Array | None = None,
    reference: Array | None = None,
    reference_mask: Array | None = None,
    reference_batch: Array | None = None,
) -> Patches:
    """Search and fit once, for several losses.

    Args:
        points: ``(..., N, D)``, or ``(N, D)`` with ``batch``.
        dim: The manifold's dimension.
        k: Points in a neighbourhood. By default four for each coefficient of a quadric.
        mask: ``(..., N)``, true for real points.
        batch: ``(N,)`` cloud of each point.
        batch_size: The number of clouds in ``batch``, which saves reading it off the GPU.
        edge_index: ``(2, E)`` neighbours and their centres, as in PyG, in place of a search. A
            point keeps its nearest ``k`` edges, or twice the mean number if that is more.
        reference: ``(..., M, D)`` larger clouds to draw the neighbours from. Gradients reach the
            points mostly through it, so it should include them.
        reference_mask: As ``mask``, for the reference.
        reference_batch: As ``batch``, for the reference.

    Examples:
        >>> points = tm.datasets.torus(2000).with_gaussian_noise(0.01).points.requires_grad_()
        >>> patches = tm.local_patches(points, 2)
        >>> (tm.residual_loss(patches) + 0.1 * tm.reach_loss(patches, target=0.5)).backward()
    """
    options: Neighbourhoods = {
        "k": k,
        "mask": mask,
        "batch": batch,
        "batch_size": batch_size,
        "edge_index": edge_index,
        "reference": reference,
        "reference_mask": reference_mask,
        "reference_batch": reference_batch,
    }
    return as_patches(points, dim, ALL_FIELDS, options)


def as_patches(
    points: Array | Patches, dim: int | None, fields: tuple[str, ...], options: Neighbourhoods
) -> Patches:
    """Given patches, once they agree with the other arguments, or a fit of these fields."""
    for name in options:
        if name not in _OPTIONS:
            raise TypeError(
                f"Unknown argument {name!r}. Neighbourhoods take {', '.join(_OPTIONS)}."
            )
    if isinstance(points, Patches):
        _check_agreement(points, dim, options)
        return points
    if dim is None:
        raise ValueError("dim is needed: 1 for a curve, 2 for a surface. See estimate_dimension.")
    cloud, source = queries_and_source(points, options)
    dim = check_dim(dim, cloud.ambient)
    k, degree = fixed_scale(dim, options.get("k"), None)
    edges = options.get("edge_index")
    if "form" in fields and cloud.ambient == dim + 1:
        fields = (*fields, "normal")
    with full_precision(cloud.points.device):
        arranged = arrange(cloud, merge=edges is None)
        drawn = arranged if source is cloud else arrange(source, merge=edges is None)
        fitter = Fitter(drawn.sites, dim)
        if edges is None:
            fit = fitter.exact(arranged.sites, k, degree, fields)
        else:
            edges = check_edges(edges, source.points, cloud.points)
            index = graph_neighbours(edges, drawn, arranged, k)
            fit = fitter.through(index, arranged.sites, degree, fields)
    finite = _is_finite(cloud, arranged)
    if source is cloud:
        return Patches(dim, k, cloud, arranged, None, fit, finite)
    return Patches(dim, k, cloud, arranged, drawn.sites, fit, finite & _is_finite(source, drawn))


def check_enough(patches: Patches) -> None:
    """A batch that is too small for any patch would give a loss of 0 for ever."""
    available = (patches.sites if patches.reference is None else patches.reference).longest
    needed = coefficient_count(patches.dim, 2) + 1
    if 0 < available < needed:
        raise ValueError(
            f"A patch of dim={patches.dim} needs at least {needed} points, and there are "
            f"{available}. Use larger batches, or pass a reference such as a MemoryBank's."
        )


_OPTIONS = tuple(Neighbourhoods.__annotations__)


def queries_and_source(points: Array, options: Neighbourhoods) -> tuple[Cloud, Cloud]:
    """The points, and the cloud that their neighbours come from."""
    batch, size = options.get("batch"), options.get("batch_size")
    cloud = pack(points, options.get("mask"), batch, size)
    reference, mask = options.get("reference"), options.get("reference_mask")
    reference_batch = options.get("reference_batch")
    if reference is None:
        if mask is not None or reference_batch is not None:
            raise ValueError(
                "reference_mask and reference_batch describe a reference. Pass it too."
            )
        check_shape(cloud)
        return cloud, cloud
    if (batch is None) != (reference_batch is None):
        raise ValueError("With a reference, pass both batch and reference_batch, or neither.")
    source = pack(reference, mask, reference_batch, size, name="reference")
    return match_clouds(cloud, source, batch is not None, ("points", "reference points"))


def _is_finite(cloud: Cloud, arranged: Arranged) -> Tensor:
    return (arranged.sites.ids[arranged.of_row] == cloud.ids).all()


def _check_agreement(patches: Patches, dim: int | None, options: Neighbourhoods) -> None:
    for name, value in {"dim": dim, **options}.items():
        if value is not None and not (name in ("dim", "k") and value == getattr(patches, name)):
            raise ValueError(
                f"These patches are already fitted, with dim={patches.dim} and k={patches.k}, so "
                f"{name} cannot apply. Pass it to local_patches."
            )
