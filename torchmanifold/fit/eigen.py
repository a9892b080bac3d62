"""Eigenvectors of many small symmetric matrices."""

import torch
from torch import Tensor

_LARGEST_JACOBI = 64
_LARGEST_IN_LANES = 160  # beyond it they outgrow the cache
_CUSOLVER_BATCH = 2**14  # it fails outright at 2^16 matrices


def eigh(matrices: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """Descending eigenvalues and their eigenvectors for ``(n, s, s)``, with no gradient."""
    matrices = matrices.detach().nan_to_num(0, 0, 0)
    if backend == "triton" and matrices.shape[1] <= _LARGEST_JACOBI and len(matrices):
        from torchmanifold.fit.jacobi import jacobi

        return jacobi(matrices)  # cuSOLVER is slow at these sizes, and waits for the device
    if backend == "numba" and matrices.shape[1] <= _LARGEST_IN_LANES:
        from torchmanifold._kernels.tridiagonal import tridiagonal_eigh

        values, vectors = tridiagonal_eigh(
            matrices if matrices.shape[1] > 16 else matrices.double()
        )
        return values.to(matrices.dtype), vectors.to(matrices.dtype)
    # LAPACK fails to converge on some float32 matrices of low rank.
    parts = [torch.linalg.eigh(part) for part in matrices.double().split(_CUSOLVER_BATCH)]
    values, vectors = (
        torch.cat(half).flip(-1).to(matrices.dtype) for half in zip(*parts, strict=True)
    )
    return values, vectors
