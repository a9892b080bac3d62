"""Check input, pack it into one ragged cloud, and give results the caller's shape."""

import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

Array = Tensor | np.ndarray

MAX_POINTS = 2**30  # the kernels index points with 32 bits
MAX_CLOUDS = 2**24


@dataclass(frozen=True)
class Cloud:
    """Any number of point clouds as one table of rows, in the caller's order."""

    points: Tensor  # (n, D), contiguous, float32 or float64
    ids: Tensor  # (n,): the cloud of each row, or `count` for padding
    count: int
    longest: int  # no cloud has more rows; known without waiting for the device
    row_shape: tuple[int, ...]
    cloud_shape: tuple[int, ...]

    @property
    def ambient(self) -> int:
        return self.points.shape[1]

    def per_row(self, values: Tensor) -> Tensor:
        """``(n, ...)`` values in the leading shape of the caller's points."""
        return values.reshape(self.row_shape + values.shape[1:])

    def per_cloud(self, values: Tensor) -> Tensor:
        """``(count, ...)`` values in the caller's batch shape."""
        return values.reshape(self.cloud_shape + values.shape[1:])

    def caller_index(self, rows: Tensor) -> Tensor:
        """Rows of the table as indices along the caller's N axis. -1 stays -1."""
        return (
            rows if len(self.row_shape) == 1 else rows.where(rows < 0, rows % max(self.longest, 1))
        )


def pack(
    points: Array,
    mask: Array | None = None,
    batch: Array | None = None,
    batch_size: int | None = None,
    *,
    name: str = "points",
) -> Cloud:
    """Flatten ``(..., N, D)`` points, or ``(N, D)`` points with a ``batch`` vector."""
    points = as_real(points, name)
    if points.ndim < 2 or points.shape[-1] == 0:
        raise ValueError(
            f"{name} must have shape (..., N, D), got {tuple(points.shape)}. "
            "Put each point in a row."
        )
    row_shape = tuple(points.shape[:-1])
    rows = math.prod(row_shape)
    if rows > MAX_POINTS:
        raise ValueError(f"{name} has {rows:,} rows; the limit is {MAX_POINTS:,}. Split the input.")

    if batch is not None:
        ids, count = _batch_ids(as_tensor(batch).to(points.device), batch_size, row_shape)
        cloud_shape: tuple[int, ...] = (count,)
    elif batch_size is not None:
        raise ValueError("batch_size counts the clouds of a batch vector. Pass batch too.")
    else:
        cloud_shape = row_shape[:-1]
        count = math.prod(cloud_shape)
        ids = torch.arange(count, device=points.device)[:, None].expand(count, row_shape[-1])
        ids = ids.reshape(rows)
    if mask is not None:
        ids = torch.where(_mask(mask, row_shape).to(points.device).reshape(rows), ids, count)
    table = points.reshape(rows, points.shape[-1]).contiguous()
    return Cloud(table, ids, count, row_shape[-1], row_shape, cloud_shape)


def pack_one(points: Array, caller: str, name: str = "points") -> Cloud:
    """For results whose size depends on the data, so that clouds cannot share a tensor."""
    cloud = pack(points, name=name)
    if cloud.cloud_shape:
        raise ValueError(
            f"{caller} takes one cloud, so {name} must have shape (N, D), got "
            f"{(*cloud.row_shape, cloud.ambient)}. Call it for each cloud."
        )
    return cloud


def as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    # torch takes no negative strides, foreign byte order or read-only memory.
    array = np.asarray(values)
    return torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))


def as_real(values: Any, name: str) -> Tensor:
    """A float32 or float64 tensor that holds ``values`` exactly."""
    try:
        tensor = as_tensor(values)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} must be a tensor or an array of numbers. "
            "Join clouds of different sizes with torch.cat and pass a batch vector."
        ) from error
    if tensor.is_complex():
        raise ValueError(f"{name} must be real, got {tensor.dtype}. Use torch.view_as_real.")
    if tensor.dtype in (torch.float32, torch.float64):
        return tensor
    return tensor.float() if tensor.element_size() <= 2 else tensor.double()


def as_integer(value: Any, name: str, *, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, got {value!r}.") from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, got {number}.")
    return number


def check_amount(value: float, name: str) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be 0 or more, got {value}.")
    return value


def full_precision(device: torch.device) -> torch.autocast:
    """Turn autocast off: geometry lives in the low bits of the coordinates."""
    return torch.autocast(device.type, enabled=False)


def is_free_to_read(values: Tensor) -> bool:
    """Whether checking values costs neither a wait for the device nor a break in a graph."""
    return values.device.type == "cpu" and not torch.compiler.is_compiling()


def _mask(mask: Array, row_shape: tuple[int, ...]) -> Tensor:
    mask = as_tensor(mask)
    if mask.shape != row_shape:
        raise ValueError(
            f"mask must have one entry for each point, shape {row_shape}, got {tuple(mask.shape)}."
        )
    if mask.dtype != torch.bool:
        raise ValueError(
            f"mask must be boolean, True for real points, got {mask.dtype}. Pass mask.bool()."
        )
    return mask


def _batch_ids(batch: Tensor, size: int | None, row_shape: tuple[int, ...]) -> tuple[Tensor, int]:
    if len(row_shape) != 1 or batch.shape != row_shape:
        raise ValueError(
            f"batch must have shape (N,) beside points of shape (N, D), got {tuple(batch.shape)} "
            f"for {row_shape} points. For padded clouds, pass mask instead."
        )
    if batch.is_floating_point() or batch.is_complex():
        raise ValueError(f"batch must hold integers, got {batch.dtype}. Pass batch.long().")
    batch = batch.long().contiguous()
    count = 0 if size is None else as_integer(size, "batch_size", least=0)
    if batch.numel() and (size is None or is_free_to_read(batch)):
        lowest, highest = map(int, batch.aminmax())
        count = highest + 1 if size is None else count
        if lowest < 0 or highest >= count:
            raise ValueError(
                f"batch must hold ids from 0 to {count - 1}, got {lowest} to {highest}. "
                "To leave rows out, pass mask."
            )
    else:  # checking would wait for the device, so rows with a stray id count as padding
        batch = torch.where((batch < 0) | (batch > count), count, batch)
    if count > MAX_CLOUDS:
        raise ValueError(
            f"batch names {count:,} clouds; the limit is {MAX_CLOUDS:,}. "
            "Renumber them with batch.unique(return_inverse=True)[1]."
        )
    return batch, count
