"""The geometry of a cloud at each of its points."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, as_real, full_precision
from torchmanifold._math import matmul, safe_divide, safe_sqrt
from torchmanifold.fit import Fit
from torchmanifold.geometry import curvature
from torchmanifold.geometry.checks import check_curved
from torchmanifold.geometry.errors import SquaredErrors, final_errors
from torchmanifold.geometry.plan import Plan
from torchmanifold.search import Arranged

_LEAST_FREEDOM = 1e-3  # below it a fit interpolates, and says nothing about the noise


def all_fields(ambient: int, dim: int) -> tuple[str, ...]:
    """The fields of the fit that ``Geometry`` reads."""
    fields = ("frames", "form", "offset", "radius", "eigenvalues", "misfit", "freedom")
    return (*fields, "tilt_gain", "form_gain", *(["normal"] if ambient == dim + 1 else []))


@dataclass(frozen=True, eq=False, repr=False)
class Geometry:
    """What ``estimate_geometry`` found, for points of shape ``(..., N, D)``.

    Fields are computed on access, are differentiable in the points, and keep the caller's row
    order. Where ``valid`` is false they are NaN.

    Attributes:
        dim: The manifold's dimension d.
        k: ``(...)`` neighbourhood size of each cloud.
        degree: ``(...)`` polynomial degree of each cloud.
    """

    dim: int
    k: Tensor
    degree: Tensor
    _cloud: Cloud
    _arranged: Arranged
    _fit: Fit
    _plan: Plan
    _curved: bool

    def __repr__(self) -> str:
        shape, valid = (*self._cloud.row_shape, self._cloud.ambient), int(self.valid.sum())
        k, degree = (" to ".join(map(str, _extremes(x))) for x in (self.k, self.degree))
        return f"Geometry(points={shape}, dim={self.dim}, k={k}, degree={degree}, valid={valid})"

    @property
    def valid(self) -> Tensor:
        """``(..., N)``: whether the point is finite and its neighbours determine a patch."""
        return self._cloud.per_row(self._by_row(self._fit["valid"]))

    @property
    def outliers(self) -> Tensor:
        """``(..., N)``: the points that an automatic ``k`` left out of every fit.

        Their results describe the manifold near them.
        """
        flags = self._fit.get("outlier", torch.zeros_like(self._fit["valid"]))
        return self._cloud.per_row(self._by_row(flags))

    @property
    def frames(self) -> Tensor:
        """``(..., N, D, d)`` orthonormal columns that span the tangent space."""
        return self._result(self._fit["frames"])

    @property
    def projectors(self) -> Tensor:
        """``(..., N, D, D)`` orthogonal projectors onto the tangent space."""
        frames = self._fit["frames"]
        return self._result(matmul(frames, frames.mT))

    @property
    def second_fundamental_form(self) -> Tensor:
        """``(..., N, d, d, D)`` in the basis ``frames``, with normal values, in 1/length."""
        return self._result(self._form)

    @property
    def mean_curvature_vector(self) -> Tensor:
        """``(..., N, D)``: the form's trace over d. On a sphere it points to the centre."""
        return self._result(curvature.trace(self._form) / self.dim)

    @property
    def max_curvature(self) -> Tensor:
        """``(..., N)``: the largest ``|II(u, u)|`` over unit tangents, in 1/length."""
        normals = self._fit.get("normal")
        return self._result(curvature.max_curvature(self._form, normals, self._backend))

    @property
    def scalar_curvature(self) -> Tensor:
        """``(..., N)`` in 1/length^2: ``d (d - 1)`` on the unit sphere."""
        return self._result(curvature.scalar(self._form))

    @property
    def ricci_curvature(self) -> Tensor:
        """``(..., N, d, d)`` in the basis ``frames``, in 1/length^2."""
        return self._result(curvature.ricci(self._form))

    def sectional_curvature(self, u: Array, v: Array) -> Tensor:
        """``(..., N)`` curvature of the tangent plane through ``u`` and ``v``, in 1/length^2.

        Both are ambient vectors ``(..., N, D)``, which are projected onto the tangent space, or
        coordinates ``(..., N, d)`` in ``frames``. The result is NaN where they span no plane.
        """
        u, v = self._tangent(u, "u"), self._tangent(v, "v")
        values, spans = curvature.sectional(self._by_row(self._form), u, v)
        return self._cloud.per_row(values.where(spans & self.valid.flatten(), torch.nan))

    def shape_operator(self, normal: Array) -> Tensor:
        """``(..., N, d, d)`` in the basis ``frames``: ``-<II, normal>``, in 1/length.

        For ``normals``, its eigenvalues are the ``principal_curvatures``.
        """
        normal = self._vectors(normal, "normal", self._cloud.ambient)
        shape = curvature.shape_operator(self._by_row(self._form), normal)
        return self._cloud.per_row(shape.where(self.valid.view(-1, 1, 1), torch.nan))

    @property
    def normals(self) -> Tensor:
        """``(..., N, D)`` unit normals, where D = d + 1.

        Unless they were oriented, each is on its point's convex side, and upwards where flat.
        """
        return self._result(self._normals)

    @property
    def principal_curvatures(self) -> Tensor:
        """``(..., N, d)`` ascending, where D = d + 1: +1/r on a sphere with outward normals."""
        return self._result(curvature.principal_curvatures(self._shape, self._backend))

    @property
    def principal_directions(self) -> Tensor:
        """``(..., N, D, d)`` unit columns, in the order of ``principal_curvatures``."""
        axes = curvature.principal_axes(self._shape, self._backend)
        return self._result((self._fit["frames"][..., None] * axes[:, None]).sum(2))

    @property
    def mean_curvature(self) -> Tensor:
        """``(..., N)``: the mean of the principal curvatures."""
        return self._result(curvature.trace(self._shape) / self.dim)

    @property
    def gaussian_curvature(self) -> Tensor:
        """``(..., N)``: the product of the principal curvatures."""
        return self._result(curvature.determinant(self._shape))

    @property
    def foot_points(self) -> Tensor:
        """``(..., N, D)``: each point moved onto its fitted patch."""
        return self._result(self._arranged.sites.points + self._fit["offset"])

    @property
    def radii(self) -> Tensor:
        """``(..., N)``: the distance to the farthest neighbour."""
        return self._result(self._fit["radius"])

    @property
    def residuals(self) -> Tensor:
        """``(..., N)``: the noise along one normal direction that the fit's residuals imply."""
        return self._result(safe_sqrt(self._fit["misfit"]) * self._fit["radius"])

    @property
    def eigenvalues(self) -> Tensor:
        """``(..., N, min(D, d + 2))`` largest variances of the weighted neighbours, descending."""
        return self._result(self._fit["eigenvalues"])

    @property
    def eigenvalue_features(self) -> dict[str, Tensor]:
        """``(..., N)`` shape descriptors of each neighbourhood in R^3, as used for LiDAR.

        With the ``eigenvalues`` a >= b >= c: ``linearity`` (a - b) / a, ``planarity`` (b - c) / a,
        ``scattering`` c / a and ``surface_variation`` c / (a + b + c). A surface also has
        ``verticality``, 1 - |n_z|.
        """
        if self._cloud.ambient != 3:
            raise ValueError(
                f"The eigenvalue features need points in R^3, got R^{self._cloud.ambient}. "
                "Use the eigenvalues themselves."
            )
        a, b, c = self._fit["eigenvalues"].unbind(1)
        features = {
            "linearity": safe_divide(a - b, a),
            "planarity": safe_divide(b - c, a),
            "scattering": safe_divide(c, a),
            "surface_variation": safe_divide(c, a + b + c),
        }
        if self.dim == 2:
            features["verticality"] = 1 - self._normals[:, 2].abs()
        return {name: self._result(values) for name, values in features.items()}

    @property
    def tangent_error(self) -> Tensor:
        """``(..., N)`` expected error of the tangent space, as a norm of angles in radians.

        It is a root mean square that counts noise and bias. It costs a second, wider fit.
        """
        return self._error("tangents")

    @property
    def curvature_error(self) -> Tensor:
        """``(..., N)``: the same for the second fundamental form, as a Frobenius norm."""
        check_curved(self._curved)
        return self._error("curvature")

    @property
    def _backend(self) -> str:
        return self._arranged.sites.backend

    @property
    def _form(self) -> Tensor:
        check_curved(self._curved)
        return self._fit["form"]

    @property
    def _normals(self) -> Tensor:
        if "normal" not in self._fit:
            raise ValueError(
                f"A manifold of dimension {self.dim} in R^{self._cloud.ambient} has no single "
                "normal. Use projectors, mean_curvature_vector, max_curvature or shape_operator."
            )
        return self._fit["normal"]

    @property
    def _shape(self) -> Tensor:
        return curvature.shape_operator(self._form, self._normals)

    def _error(self, name: str) -> Tensor:
        # Errors with a gradient are not kept, since the first access may have switched it off.
        errors = self._errors() if self._fit["misfit"].requires_grad else self._kept_errors
        error = safe_sqrt(getattr(errors, name))
        return self._result(error.where(self._fit["freedom"] > _LEAST_FREEDOM, torch.inf))

    def _errors(self) -> SquaredErrors:
        with full_precision(self._cloud.points.device):
            return final_errors(self._arranged.sites, self._fit, self._plan)

    _kept_errors = cached_property(_errors)

    def _by_row(self, values: Tensor) -> Tensor:
        if values.stride(0) == 1:  # fused fits put points last, where gathering rows is slow
            values = values.contiguous()
        return values.index_select(0, self._arranged.of_row)

    def _result(self, values: Tensor) -> Tensor:
        invalid = ~self._by_row(self._fit["valid"]).view(-1, *[1] * (values.ndim - 1))
        return self._cloud.per_row(self._by_row(values).masked_fill_(invalid, torch.nan))

    def _vectors(self, vectors: Array, name: str, *widths: int) -> Tensor:
        """One vector for each row, 0 where the row is invalid."""
        vectors = as_real(vectors, name).to(self._cloud.points)
        rows = self._cloud.row_shape
        fits = 0 < vectors.ndim <= len(rows) + 1 and vectors.shape[-1] in widths
        sizes = zip(reversed(vectors.shape[:-1]), reversed(rows), strict=False)
        if not fits or any(given not in (1, wanted) for given, wanted in sizes):
            shapes = " or ".join(str((*rows, width)) for width in widths)
            raise ValueError(f"{name} must broadcast to {shapes}, got {tuple(vectors.shape)}.")
        return vectors.where(self.valid[..., None], 0).flatten(0, -2)

    def _tangent(self, vectors: Array, name: str) -> Tensor:
        vectors = self._vectors(vectors, name, self._cloud.ambient, self.dim)
        if vectors.shape[1] == self.dim:
            return vectors
        return (self._by_row(self._fit["frames"]) * vectors[..., None]).sum(1)


def _extremes(values: Tensor) -> list[int]:
    return sorted(set(map(int, values.aminmax()))) if values.numel() else [0]
