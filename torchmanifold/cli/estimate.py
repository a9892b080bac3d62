"""``torchmanifold estimate``."""

from pathlib import Path

import torch
from torch import Tensor

from torchmanifold._cloud import as_real
from torchmanifold.geometry import Geometry, estimate_geometry, estimate_reach
from torchmanifold.geometry.dimension import find_dim
from torchmanifold.io import check_destination, read_table, write_table


def run(
    source: Path,
    output: Path | None,
    dim: int | None,
    k: int | None,
    degree: int | None,
    viewpoint: list[float] | None,
    device: str | None,
    force: bool,
) -> None:
    table = read_table(source)
    if output is not None:
        check_destination(output, table.points.shape[1], force=force)
    if not len(table.points):
        raise ValueError(f"{source} holds no points.")
    points = as_real(table.points, "points").to(_device(device))
    dim = find_dim(points) if dim is None else dim
    hypersurface = points.shape[1] == dim + 1
    orient = viewpoint or ("outward" if hypersurface else None)
    geometry = estimate_geometry(points, dim, k=k, degree=degree, orient=orient)
    if not geometry.valid.any():
        raise ValueError(
            f"No point of {source} has neighbours that determine a patch of dimension {dim}. "
            "Lower --dim, or raise -k."
        )
    reach = estimate_reach(points, dim)
    fields = {**_fields(geometry, hypersurface), "local_reach": reach.local}
    if output is not None:
        write_table(output, table, fields)

    valid = geometry.valid
    cause = "a bottleneck" if reach.is_bottleneck else "curvature"
    verdict = f"set by {cause} at rows {reach.pair.tolist()}" if reach.value.isfinite() else "flat"
    summary = {
        "points": f"{len(points):,} in R^{points.shape[1]}, {int((~valid).sum()):,} invalid, "
        f"{int(geometry.outliers.sum()):,} outliers",
        "fit": f"dim {dim}, k {int(geometry.k)}, degree {int(geometry.degree)}",
        "noise": f"{geometry.residuals[valid].median():.3g} (median residual)",
    }
    if "max_curvature" in fields:
        summary["curvature"] = f"{fields['max_curvature'][valid].median():.3g} (median largest)"
    summary["reach"] = (
        f"{reach.value:.4g}, {verdict}" if reach.resolved else f"unresolved: {reach.message}"
    )
    if output is not None:
        summary["written to"] = str(output)
    print("\n".join(f"{name:<11}{text}" for name, text in summary.items()))


def _device(name: str | None) -> torch.device:
    try:
        return torch.empty(
            0, device=name or ("cuda" if torch.cuda.is_available() else "cpu")
        ).device
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch asserts
        raise ValueError(f"There is no device {name!r} here. Pass --device cpu.") from error


def _fields(geometry: Geometry, hypersurface: bool) -> dict[str, Tensor]:
    names = ["valid", "outliers", "frames", "foot_points", "radii", "residuals", "tangent_error"]
    names += ["normals"] if hypersurface else []
    if geometry.degree > 1:
        names += ["second_fundamental_form", "mean_curvature_vector", "max_curvature"]
        names += ["curvature_error"]
        if hypersurface:
            names += ["principal_curvatures", "mean_curvature", "gaussian_curvature"]
        else:
            names += ["scalar_curvature"]
    return {name: getattr(geometry, name) for name in names}
