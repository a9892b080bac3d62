"""The losses as modules, which store options and call a function."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torchmanifold import losses
from torchmanifold._cloud import check_amount
from torchmanifold.geometry.checks import check_dim, fixed_scale
from torchmanifold.losses import Patches
from torchmanifold.losses.laplacian import check_graph
from torchmanifold.losses.reduction import Reduction, check_reduction
from torchmanifold.losses.shape import Curvature, Penalty, check_curvature, check_reach


class _Configured(nn.Module):
    def __init__(self, dim: int, k: int | None, **options: Any) -> None:
        super().__init__()
        self.dim = check_dim(dim)
        fixed_scale(self.dim, k, None)
        check_reduction(options.get("reduction", "mean"))
        self.k, self._names = k, ("dim", "k", *options)
        for name, value in options.items():
            setattr(self, name, value)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._names}


class ResidualLoss(_Configured):
    """Module form of ``residual_loss``. A call takes its ``weights`` and neighbourhoods.

    Examples:
        >>> noisy = tm.datasets.torus(1000).with_gaussian_noise(0.02).points.requires_grad_()
        >>> tm.nn.ResidualLoss(2)(noisy).backward()
    """

    def __init__(self, dim: int, *, k: int | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(dim, k, reduction=reduction)

    def forward(self, points: Tensor | Patches, **inputs: Any) -> Tensor:
        return losses.residual_loss(points, **self._options(), **inputs)


class CurvatureLoss(_Configured):
    """Module form of ``curvature_loss``."""

    def __init__(
        self,
        dim: int,
        *,
        k: int | None = None,
        kind: Curvature = "form",
        penalty: Penalty = "squared",
        target: float | None = None,
        roughness: float = 0.3,
        reduction: Reduction = "mean",
    ) -> None:
        check_curvature(dim, kind, penalty, target, roughness)
        super().__init__(
            dim,
            k,
            kind=kind,
            penalty=penalty,
            target=target,
            roughness=roughness,
            reduction=reduction,
        )

    def forward(self, points: Tensor | Patches, **inputs: Any) -> Tensor:
        return losses.curvature_loss(points, **self._options(), **inputs)


class ReachLoss(_Configured):
    """Module form of ``reach_loss``."""

    def __init__(
        self,
        dim: int,
        target: float | None = None,
        *,
        k: int | None = None,
        temperature: float = 0.125,
        roughness: float = 0.3,
        reduction: Reduction = "mean",
    ) -> None:
        check_reach(target, temperature, roughness)
        super().__init__(
            dim, k, target=target, temperature=temperature, roughness=roughness, reduction=reduction
        )

    def forward(self, points: Tensor | Patches, **inputs: Any) -> Tensor:
        return losses.reach_loss(points, **self._options(), **inputs)


class TangentLoss(_Configured):
    """Module form of ``tangent_loss``."""

    def __init__(self, dim: int, *, k: int | None = None, reduction: Reduction = "mean") -> None:
        super().__init__(dim, k, reduction=reduction)

    def forward(
        self, function: Callable[[Tensor], Tensor], points: Tensor | Patches, **inputs: Any
    ) -> Tensor:
        return losses.tangent_loss(function, points, **self._options(), **inputs)


class SmoothnessLoss(_Configured):
    """Module form of ``smoothness_loss``."""

    def __init__(
        self,
        dim: int,
        *,
        k: int | None = None,
        neighbours: int = 12,
        strength: float = 6.0,
        reduction: Reduction = "mean",
    ) -> None:
        check_graph(neighbours, strength)
        super().__init__(dim, k, neighbours=neighbours, strength=strength, reduction=reduction)

    def forward(self, values: Tensor, points: Tensor | Patches, **inputs: Any) -> Tensor:
        return losses.smoothness_loss(values, points, **self._options(), **inputs)


class TangentSteps(_Configured):
    """Adds ``tangent_steps`` to the points in training mode, and nothing in evaluation.

    It draws from a random stream of its own, which starts at ``seed``.
    """

    def __init__(
        self, dim: int, *, k: int | None = None, length: float = 0.5, seed: int = 0
    ) -> None:
        super().__init__(dim, k, length=check_amount(length, "length"))
        self._draws = seed << 32

    def forward(self, points: Tensor, **inputs: Any) -> Tensor:
        if not self.training:
            return points
        self._draws += 1
        # The CPU's generator reads only the low bits of a seed, so mix the high ones in.
        generator = torch.Generator(points.device).manual_seed(hash((self._draws,)) % 2**63)
        steps = losses.tangent_steps(points, generator=generator, **self._options(), **inputs)
        return points + steps.to(points.dtype)

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self._draws)

    def set_extra_state(self, state: Tensor) -> None:
        self._draws = int(state)
