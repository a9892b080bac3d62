"""Curvatures of ``(n, d, d, D)`` second fundamental forms, with gradients that survive ties."""

import torch
from torch import Tensor

from torchmanifold._backend import resolved
from torchmanifold._math import chunks, matmul, resident, safe_divide, safe_sqrt
from torchmanifold._operators import opaque
from torchmanifold.fit import eigh
from torchmanifold.geometry.steepest import steepest_by_search


def trace(form: Tensor) -> Tensor:
    return form.diagonal(0, 1, 2).sum(-1)


def evaluate(form: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """II(u, v) for ``(n, d)`` coordinates in the frames."""
    return ((form * u[:, :, None, None]).sum(1) * v[:, :, None]).sum(1)


def in_basis(form: Tensor, turn: Tensor) -> Tensor:
    """The form in the basis ``frames @ turn``."""
    return torch.einsum("nia,nijx,njb->nabx", turn, form, turn)


def shape_operator(form: Tensor, normals: Tensor) -> Tensor:
    return -(form * normals[:, None, None]).sum(-1)


def determinant(shape: Tensor) -> Tensor:
    """By Newton's identities, whose gradient stays right where a curvature is 0."""
    if shape.shape[1] == 2:
        return shape[:, 0, 0] * shape[:, 1, 1] - shape[:, 0, 1].square()
    power, traces, sums = shape, [], [torch.ones_like(shape[:, 0, 0])]
    for order in range(1, shape.shape[1] + 1):
        traces.append(trace(power))
        terms = [(-1) ** i * sums[-1 - i] * traces[i] for i in range(order)]
        sums.append(torch.stack(terms).sum(0) / order)
        power = (power[..., None] * shape[:, None]).sum(2)
    return sums[-1]


def ricci(form: Tensor) -> Tensor:
    """By Gauss's equation, as are the two below."""
    rows = form.flatten(2)
    return (form * trace(form)[:, None, None]).sum(-1) - matmul(rows, rows.mT)


def scalar(form: Tensor) -> Tensor:
    return trace(form).square().sum(-1) - form.square().sum((1, 2, 3))


def sectional(form: Tensor, u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The sectional curvature, and whether ``u`` and ``v`` span a plane."""
    u, v = (safe_divide(w, safe_sqrt(w.square().sum(1, keepdim=True))) for w in (u, v))
    v = v - u * (u * v).sum(1, keepdim=True)
    area = u.square().sum(1) * v.square().sum(1)
    spans = area > torch.finfo(area.dtype).eps
    gauss = evaluate(form, u, u) * evaluate(form, v, v) - evaluate(form, u, v).square()
    return safe_divide(gauss.sum(1), area.where(spans, 0)), spans


def principal_curvatures(shape: Tensor, backend: str) -> Tensor:
    """Ascending eigenvalues of ``(n, d, d)`` shape operators."""
    if shape.shape[1] == 1:
        return shape[:, 0]
    if shape.shape[1] == 2:
        a, b, c = shape[:, 0, 0], shape[:, 0, 1], shape[:, 1, 1]
        middle, half = (a + c) / 2, safe_sqrt(((a - c) / 2).square() + b.square())
        return torch.stack([middle - half, middle + half]).T
    vectors = _eigenvectors(shape, backend)
    return (vectors * matmul(shape, vectors)).sum(1).sort(1).values


def principal_axes(shape: Tensor, backend: str) -> Tensor:
    """Their eigenvectors as columns. Within a tied eigenspace they are held fixed."""
    vectors = _eigenvectors(shape, backend)
    diagonalised = matmul(vectors.mT, matmul(shape, vectors))
    values = diagonalised.detach().diagonal(0, 1, 2)
    gaps = values[:, None] - values[:, :, None]
    apart = gaps.abs() > torch.finfo(gaps.dtype).eps ** 0.5 * values.abs().amax(1)[:, None, None]
    turn = (diagonalised - diagonalised.detach()) / gaps.where(apart, torch.inf)
    return vectors + matmul(vectors, turn)


def max_curvature(form: Tensor, normals: Tensor | None, backend: str) -> Tensor:
    """The largest |II(u, u)| over unit tangents."""
    if normals is not None and form.shape[1] <= 2:
        return principal_curvatures(shape_operator(form, normals), backend).abs().amax(1)
    direction = steepest_direction(form, normals, backend)
    return safe_sqrt(evaluate(form, direction, direction).square().sum(1))


def steepest_direction(form: Tensor, normals: Tensor | None, backend: str) -> Tensor:
    """Where that maximum lies. Being a maximum, it needs no gradient of its own."""
    return _steepest(form.detach(), normals if normals is None else normals.detach(), backend)


@opaque(lambda form, *_: form.new_empty(form.shape[:2]))
def _steepest(form: Tensor, normals: Tensor | None, backend: str) -> Tensor:
    dim = form.shape[1]
    if dim == 1:
        return torch.ones_like(form[:, 0, :, 0])
    if normals is None:
        per_point = dim**2 * max(dim**2, form.shape[3], 16)
        return torch.cat([steepest_by_search(form[rows]) for rows in chunks(form, per_point)])
    shape = shape_operator(form, normals)
    vectors = _eigenvectors(shape, backend)
    steepest = (vectors * matmul(shape, vectors)).sum(1, keepdim=True).abs().argmax(2, keepdim=True)
    return vectors.take_along_dim(steepest, 2)[..., 0]


def following_maximum(form: Tensor, u: Tensor) -> Tensor:
    """The steepest direction ``u`` with the gradient that keeps it a maximum."""
    partial = (form * u[:, :, None, None]).sum(1)
    bend = (partial * u[:, :, None]).sum(1, keepdim=True)
    pull = (partial * bend).sum(2, keepdim=True)
    with torch.no_grad():
        identity = torch.eye(u.shape[1], dtype=u.dtype, device=u.device)
        along, value = u[:, :, None] * u[:, None], bend.square().sum(2, keepdim=True)
        hessian = (form * bend[:, None]).sum(3) + 2 * matmul(partial, partial.mT)
        across = identity - along
        stiffness = matmul(across, matmul(identity - safe_divide(hessian, value), across))
        # The ridge holds the direction still at an umbilic, where every direction is a maximum.
        ridge = 64 * torch.finfo(u.dtype).eps * identity
        response = torch.linalg.solve_ex(stiffness + along + ridge, across)[0]
        response = (response / value).nan_to_num(0, 0, 0)
    return u + matmul(response, pull - pull.detach())[..., 0]


def _eigenvectors(shape: Tensor, backend: str) -> Tensor:
    """Ascending, without gradient, and with signs that do not depend on the solver."""
    shape, dim = shape.detach(), shape.shape[1]
    if dim == 2:
        angle = torch.atan2(2 * shape[:, 0, 1], shape[:, 0, 0] - shape[:, 1, 1]) / 2
        cos, sin = angle.cos(), angle.sin()
        vectors = torch.stack([-sin, cos, cos, sin], 1).view(-1, 2, 2)
    else:
        vectors = eigh(shape, resolved(backend, shape.device))[1].flip(2)
    side = resident(tuple((1 + a) ** -0.7 for a in range(dim)), shape.dtype, shape.device)
    return torch.where((vectors * side[:, None]).sum(1, keepdim=True) < 0, -vectors, vectors)
