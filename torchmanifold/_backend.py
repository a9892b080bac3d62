"""Which implementation of the primitives runs."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Iterator
from contextvars import ContextVar

import torch

_NAMES = ("auto", "torch", "numba", "triton", "torch_cluster")
_OLDEST_TRITON = (3, 6)

_requested: ContextVar[str] = ContextVar("torchmanifold_backend", default="auto")


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Run the search and the fit on one backend inside a ``with`` block.

    Args:
        name: ``"numba"`` (CPU), ``"triton"`` (CUDA), ``"torch"`` (the reference: any device,
            quadratic search), or ``"auto"`` for the fastest that the device has.
            ``"torch_cluster"`` searches through that package, and fits as ``"auto"`` does.

    Examples:
        >>> with tm.backend("torch"):
        ...     tm.knn(torch.tensor([[0.0], [1.0], [3.0]]), 2).indices.tolist()
        [[0, 1], [1, 0], [2, 1]]
    """
    if name not in _NAMES:
        raise ValueError(f"Unknown backend {name!r}. Choose one of {', '.join(_NAMES)}.")
    if name == "torch_cluster" and importlib.util.find_spec(name) is None:
        raise ModuleNotFoundError(
            "This backend needs torch-cluster, which compiles against your torch: "
            "pip install --no-build-isolation torch-cluster"
        )
    token = _requested.set(name)
    try:
        yield
    finally:
        _requested.reset(token)


def backend_for(device: torch.device) -> str:
    """The name of the backend that serves tensors on ``device``.

    Compiled code holds ``"auto"``, and its kernels call ``resolved`` when they run.
    """
    return "auto" if torch.compiler.is_compiling() else resolved("auto", device)


def wants_cluster() -> bool:
    return _requested.get() == "torch_cluster"


def resolved(name: str, device: torch.device) -> str:
    if name != "auto":
        return name
    name = _requested.get()
    if name in ("auto", "torch_cluster"):
        if device.type == "cpu":
            return "numba"
        return "triton" if device.type == "cuda" and _has_triton() else "torch"
    if name == "numba" and device.type != "cpu":
        raise ValueError(f"The numba backend needs CPU tensors, got {device}. Use 'auto'.")
    if name == "triton":
        if device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
            raise ValueError(f"The triton backend needs CUDA tensors, got {device}. Use 'auto'.")
        if not _has_triton():
            raise ValueError("The triton backend needs Triton 3.6, which comes with torch 2.10.")
    return name


@functools.cache
def _has_triton() -> bool:
    if importlib.util.find_spec("triton") is None:
        return False
    import triton

    return tuple(map(int, triton.__version__.split(".")[:2])) >= _OLDEST_TRITON
