"""Modules that store options and call a function."""

from torch import Tensor, nn

from torchmanifold._cloud import pack
from torchmanifold.geometry import fixed_geometry, soft_reach
from torchmanifold.geometry.checks import check_curved, check_dim, fixed_scale
from torchmanifold.geometry.soft import check_softness


class _PatchLayer(nn.Module):
    _fitted: str  # the one field of the fit that it needs
    _returned: str  # the field of Geometry

    def __init__(self, dim: int, *, k: int | None = None, degree: int = 2) -> None:
        super().__init__()
        self.dim = check_dim(dim)
        self.k, self.degree = fixed_scale(self.dim, k, degree)

    def forward(
        self,
        points: Tensor,
        *,
        mask: Tensor | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        cloud = pack(points, mask, batch, batch_size)
        geometry = fixed_geometry(cloud, self.dim, self.k, self.degree, (self._fitted,))
        return getattr(geometry, self._returned)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, k={self.k}, degree={self.degree}"


class TangentProjector(_PatchLayer):
    """``(..., N, D)`` points to ``(..., N, D, D)`` projectors onto their tangent spaces.

    The arguments are those of ``estimate_geometry``, but ``k`` defaults to four points for
    each coefficient. With ``batch``, passing ``batch_size`` saves reading it off the GPU.

    Examples:
        >>> projectors = tm.nn.TangentProjector(2)(tm.datasets.torus(500).points)
        >>> torch.allclose(projectors @ projectors, projectors, atol=1e-5)
        True
    """

    _fitted, _returned = "frames", "projectors"


class SecondFundamentalForm(_PatchLayer):
    """``(..., N, D)`` points to ``(..., N, d, d, D)`` second fundamental forms.

    The basis is the ``frames`` of ``estimate_geometry`` with the same ``k`` and ``degree``.
    The arguments are those of ``TangentProjector``.

    Examples:
        >>> form = tm.nn.SecondFundamentalForm(1)(tm.datasets.sphere(500, dim=1, radius=4).points)
        >>> form.norm(dim=-1).mean().round(decimals=2)
        tensor(0.2500)
    """

    _fitted, _returned = "form", "second_fundamental_form"

    def __init__(self, dim: int, *, k: int | None = None, degree: int = 2) -> None:
        super().__init__(dim, k=k, degree=degree)
        check_curved(self.degree > 1)


class SoftReach(nn.Module):
    """Module form of ``soft_reach``."""

    def __init__(
        self, dim: int, *, k: int | None = None, temperature: float = 0.125, roughness: float = 0.3
    ) -> None:
        super().__init__()
        check_softness(temperature, roughness)
        self.dim = check_dim(dim)
        self.k = fixed_scale(self.dim, k, None)[0]
        self.temperature, self.roughness = temperature, roughness

    def forward(
        self,
        points: Tensor,
        *,
        mask: Tensor | None = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        return soft_reach(
            points,
            self.dim,
            k=self.k,
            temperature=self.temperature,
            roughness=self.roughness,
            mask=mask,
            batch=batch,
            batch_size=batch_size,
        )

    def extra_repr(self) -> str:
        softness = f"temperature={self.temperature}, roughness={self.roughness}"
        return f"dim={self.dim}, k={self.k}, {softness}"
