"""Small tensor helpers: gradients that stay finite, and work that stays in the cache."""

import functools

import torch
from torch import Tensor


def safe_sqrt(x: Tensor) -> Tensor:
    """The square root, with value and gradient 0 at and below 0."""
    positive = x > 0
    return torch.where(positive, torch.where(positive, x, 1).sqrt(), 0)


def safe_divide(numerator: Tensor | float, denominator: Tensor) -> Tensor:
    """The quotient where the denominator is positive, and 0 elsewhere."""
    positive = denominator > 0
    return torch.where(positive, numerator / torch.where(positive, denominator, 1), 0)


def take_or(values: Tensor, index: Tensor, missing: float) -> Tensor:
    """``values[index]`` for a vector, with ``missing`` where the index is -1."""
    return torch.cat([values, values.new_full((1,), missing)])[index]


def chunks(rows: Tensor, per_row: int) -> list[slice]:
    """Slices of ``rows``, at ``per_row`` numbers each, that fit a CPU's cache or fill a GPU."""
    step = max(1, (2**20 if rows.device.type == "cpu" else 2**26) // max(per_row, 1))
    step -= step % 32 if step > 32 else 0  # whole SIMD vectors for two threads
    return [slice(start, start + step) for start in range(0, max(len(rows), 1), step)]


def product_dtype(like: Tensor) -> torch.dtype:
    """A dtype whose matrix products keep every bit, even where the user allows TF32 or bfloat16."""
    if torch.compiler.is_compiling():  # a graph cannot read the setting
        return torch.float64
    try:
        rounded = torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # torch declines to answer once a per-backend precision has been set
        rounded = True
    return torch.float64 if rounded else like.dtype


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` at the full precision of ``a``, whatever autocast and TF32 are set to."""
    with torch.autocast(a.device.type, enabled=False):
        return (a.to(product_dtype(a)) @ b.to(product_dtype(a))).to(a.dtype)


@functools.cache
def resident(values: tuple, dtype: torch.dtype, device: torch.device) -> Tensor:
    """A constant that is copied to the device only once, since copying waits for it."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def squared_norms(rows: Tensor) -> Tensor:
    """Along the last axis. `norm` saves a GPU a pass over memory, but is far slower on a CPU."""
    return rows.norm(dim=-1).square() if rows.is_cuda else (rows * rows).sum(-1)
