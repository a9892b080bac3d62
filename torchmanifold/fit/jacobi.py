"""One-sided Jacobi rotations with Triton: each thread holds two rows of a matrix in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchmanifold._kernels.launch import launch
from torchmanifold._math import matmul

_WARP = tl.constexpr(32)
_MOST_SWEEPS = tl.constexpr(24)


def jacobi(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues and their eigenvectors, for symmetric matrices up to 64 x 64."""
    count, size = matrices.shape[:2]
    limits = torch.finfo(matrices.dtype)
    # Once the spectrum is shifted clear of 0, making the rows orthogonal makes them eigenvectors.
    rows = matrices / matrices.abs().sum(2, keepdim=True).amax(1, keepdim=True).clamp_min(
        limits.tiny
    )
    rows = rows.contiguous()
    rows.diagonal(0, 1, 2).add_(1.25)
    pairs = triton.cdiv(size, 2)
    programs = triton.cdiv(count, _WARP.value // pairs)
    launch(_orthogonalise, programs, rows, count, size, pairs, 2 * limits.eps, num_warps=1)
    rows = rows / rows.norm(dim=2, keepdim=True)
    values, order = (matmul(rows, matrices) * rows).sum(2).sort(dim=1, descending=True)
    return values, rows.take_along_dim(order[..., None], 1).mT


@triton.jit(do_not_specialize=["count"])
def _orthogonalise(
    rows: tl.tensor,
    count: tl.tensor,
    SIZE: tl.constexpr,
    PAIRS: tl.constexpr,
    TOLERANCE: tl.constexpr,
) -> None:
    lane = tl.arange(0, _WARP)
    seat, matrix = lane % PAIRS, tl.program_id(0) * (_WARP // PAIRS) + lane // PAIRS
    has_top = (lane // PAIRS < _WARP // PAIRS) & (matrix < count)
    has_bottom = has_top & (PAIRS + seat < SIZE)
    address = rows + (matrix.to(tl.int64) * SIZE + seat) * SIZE
    top, bottom = (), ()
    for j in tl.static_range(SIZE):
        top += (tl.load(address + j, has_top, other=0.0),)
        bottom += (tl.load(address + PAIRS * SIZE + j, has_bottom, other=0.0),)

    left, right = tl.maximum(lane - 1, 0), tl.minimum(lane + 1, _WARP - 1)
    sweeps = count * 0 + _MOST_SWEEPS
    while sweeps > 0:
        turned = lane * 0
        for _ in range(2 * PAIRS - 1):  # a round robin, after which every row is back in its seat
            half_gap, coupling = top[0] * 0, top[0] * 0
            for j in tl.static_range(SIZE):
                half_gap += (bottom[j] - top[j]) * (bottom[j] + top[j])
                coupling += top[j] * bottom[j]
            half_gap *= 0.5
            turns = tl.abs(coupling) > TOLERANCE
            root = tl.where(turns, tl.sqrt(half_gap * half_gap + coupling * coupling), 1.0)
            tangent = tl.where(turns, coupling, 0.0) / (
                half_gap + tl.where(half_gap < 0, -root, root)
            )
            cosine = 1 / tl.sqrt(1 + tangent * tangent)
            sine = tangent * cosine
            turned |= (tl.abs(coupling) > 4 * TOLERANCE).to(tl.int32)
            new_top, new_bottom = (), ()
            for j in tl.static_range(SIZE):
                upper, lower = (
                    cosine * top[j] - sine * bottom[j],
                    sine * top[j] + cosine * bottom[j],
                )
                if PAIRS > 1:
                    passed = tl.gather(tl.where(seat == 0, lower, upper), left, 0)
                    lower = tl.where(seat == PAIRS - 1, upper, tl.gather(lower, right, 0))
                    upper = tl.where(seat == 0, upper, passed)
                new_top += (upper,)
                new_bottom += (lower,)
            top, bottom = new_top, new_bottom
        sweeps = (sweeps - 1) * tl.max(turned)

    for j in tl.static_range(SIZE):
        tl.store(address + j, top[j], has_top)
        tl.store(address + PAIRS * SIZE + j, bottom[j], has_bottom)
