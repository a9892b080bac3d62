"""From a value at each point to a loss."""

from typing import Literal

import torch
from torch import Tensor

from torchmanifold._cloud import Array, Cloud, as_real, is_free_to_read
from torchmanifold._math import safe_divide
from torchmanifold.geometry.local import Patches, check_enough

Reduction = Literal["mean", "sum", "none"]


def check_reduction(reduction: Reduction) -> Reduction:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}.")
    return reduction


def row_weights(cloud: Cloud, weights: Array) -> Tensor:
    """One for each row, and 0 for padding."""
    weights = as_real(weights, "weights").to(cloud.points)
    if weights.shape != cloud.row_shape:
        raise ValueError(
            f"weights must have one entry for each point, shape {cloud.row_shape}, got "
            f"{tuple(weights.shape)}. Use weights.expand."
        )
    weights = weights.flatten().where(cloud.ids < cloud.count, 0)
    if is_free_to_read(weights) and (weights < 0).any():
        raise ValueError("weights must be 0 or more. To reward a loss, subtract it instead.")
    return weights


def reduce_rows(
    patches: Patches, values: Tensor, weights: Array | None, reduction: Reduction
) -> Tensor:
    """Over the valid rows of all clouds."""
    valid = patches.by_row(patches.fit["valid"])
    shares = None if weights is None else row_weights(patches.cloud, weights)
    loss = reduce(patches, values, valid, shares, reduction)
    return patches.cloud.per_row(loss) if reduction == "none" else loss


def reduce(
    patches: Patches, values: Tensor, valid: Tensor, weights: Tensor | None, reduction: Reduction
) -> Tensor:
    check_enough(patches)
    weights = valid.to(values.dtype) if weights is None else weights.where(valid, 0)
    terms = weights * values.where(valid, 0)
    if check_reduction(reduction) == "none":
        return terms.where(valid, torch.nan)
    loss = terms.sum() if reduction == "sum" else safe_divide(terms.sum(), weights.sum())
    return loss.where(patches.finite, torch.nan)  # so that a diverged model is noticed
