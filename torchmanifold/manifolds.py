"""The Grassmannian for geoopt."""

import geoopt
import numpy as np
import torch
from torch import Tensor

from torchmanifold._math import safe_sqrt

_POLAR_STEPS = 12  # scaled Newton steps: enough for a condition number of 1 / eps
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)  # exact to float64 for atan on [0, 1]


class Grassmann(geoopt.Manifold):
    """The d-dimensional subspaces of R^D, each held as a ``(..., D, d)`` orthonormal basis.

    A tangent vector at ``x`` is a matrix whose columns are orthogonal to those of ``x``. Nothing
    is differentiated through an SVD, so gradients stay finite where principal angles tie.

    Examples:
        >>> x, y = torch.eye(3)[:, :2], torch.eye(3)[:, 1:]
        >>> tm.Grassmann().dist(x, y)  # two planes at a right angle
        tensor(1.5708)
    """

    name = "Grassmann"
    ndim = 2
    reversible = False

    def projx(self, x: Tensor) -> Tensor:
        """An orthonormal basis of the span of ``x``. It leaves one that already is unchanged."""
        q, r = torch.linalg.qr(x)
        return torch.where(r.diagonal(0, -2, -1)[..., None, :] < 0, -q, q)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return u - x @ (x.mT @ u)

    egrad2rgrad = proju

    def inner(
        self, x: Tensor, u: Tensor, v: Tensor | None = None, *, keepdim: bool = False
    ) -> Tensor:
        products, _ = torch.broadcast_tensors(u * (u if v is None else v), x)
        return products.sum((-2, -1), keepdim=keepdim)

    def retr(self, x: Tensor, u: Tensor) -> Tensor:
        return self.projx(x + u)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        """The end of the geodesic, which solves ``y'' = -y u.mT u``."""
        speed, dim = u.mT @ u, x.shape[-1]
        zeros = torch.zeros_like(speed)
        rows = torch.cat([zeros, -speed], -1), torch.cat([zeros + _identity(x), zeros], -1)
        flow = torch.linalg.matrix_exp(torch.cat(rows, -2))
        return x @ flow[..., :dim, :dim] + u @ flow[..., dim:, :dim]

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        """The tangent vector at ``x`` whose singular values are the principal angles to ``y``."""
        aligned = y @ _polar(y.mT @ x)
        # Singular values tan(angle / 2), taken from sines, so that small angles keep their digits.
        half = torch.linalg.solve(_identity(x) + x.mT @ aligned, self.proju(x, aligned), left=False)
        nodes, weights = (x.new_tensor(rule)[:, None, None] for rule in (_NODES, _WEIGHTS))
        integrand = _identity(x) + ((nodes + 1) / 2) ** 2 * (half.mT @ half)[..., None, :, :]
        return half @ (weights * torch.linalg.inv(integrand)).sum(-3)

    def transp(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """Parallel transport along the shortest geodesic, in the basis ``y``."""
        turn = _polar(y.mT @ x)
        aligned = y @ turn
        shares = torch.linalg.solve(_identity(x) + x.mT @ aligned, aligned.mT @ v)
        return (v - (x + aligned) @ shares) @ turn.mT

    def dist2(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        return self.inner(x, self.logmap(x, y), keepdim=keepdim)

    def dist(self, x: Tensor, y: Tensor, *, keepdim: bool = False) -> Tensor:
        """The norm of the principal angles, in radians."""
        return safe_sqrt(self.dist2(x, y, keepdim=keepdim))

    def random(
        self,
        *size: int | tuple[int, ...],
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """Uniform subspaces. Like ``torch.randn``, it draws from the global state by default."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "x")
        draws = torch.randn(shape, dtype=dtype, device=device, generator=generator)
        return geoopt.ManifoldTensor(self.projx(draws), manifold=self)

    def origin(
        self,
        *size: int | tuple[int, ...],
        dtype: torch.dtype | None = None,
        device: torch.device | str | None = None,
        seed: int | None = None,
    ) -> Tensor:
        """The span of the first d axes."""
        shape = geoopt.utils.size2shape(*size)
        self._assert_check_shape(shape, "x")
        axes = torch.eye(*shape[-2:], dtype=dtype, device=device)
        return geoopt.ManifoldTensor(axes.expand(shape).clone(), manifold=self)

    def _check_shape(self, shape: tuple[int, ...], name: str) -> tuple[bool, str | None]:
        if len(shape) < 2 or shape[-1] > shape[-2]:
            return False, f"`{name}` must have shape (..., D, d) with d <= D, got {tuple(shape)}"
        return True, None

    def _check_point_on_manifold(
        self, x: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        ok = torch.allclose(x.mT @ x, _identity(x), atol=atol, rtol=rtol)
        return ok, None if ok else "the columns of `x` are not orthonormal: use projx"

    def _check_vector_on_tangent(
        self, x: Tensor, u: Tensor, *, atol: float = 1e-5, rtol: float = 1e-5
    ) -> tuple[bool, str | None]:
        ok = bool(((x.mT @ u).abs() <= atol + rtol * u.norm(dim=-2, keepdim=True)).all())
        return ok, None if ok else "the columns of `u` are not orthogonal to `x`: use proju"


def _identity(x: Tensor) -> Tensor:
    return torch.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def _polar(matrix: Tensor) -> Tensor:
    """The nearest orthogonal matrix, by an iteration that is smooth to every order."""
    left, _, right = torch.linalg.svd(matrix.detach())
    estimate = matrix + 4 * torch.finfo(matrix.dtype).eps * (left @ right)  # never singular
    for _ in range(_POLAR_STEPS):
        inverse = torch.linalg.inv(estimate).mT
        sizes = [torch.linalg.matrix_norm(m.detach(), keepdim=True) for m in (inverse, estimate)]
        balance = (sizes[0] / sizes[1]).sqrt()
        estimate = (balance * estimate + inverse / balance) / 2
    return estimate
