"""Experiments with ``pytorch_lightning``. They need the extra: ``torchmanifold[lightning]``."""

try:
    import pytorch_lightning  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "torchmanifold.lightning needs an extra: pip install 'torchmanifold[lightning]'."
    ) from error

from torchmanifold.lightning.data import FileData, ShapeData
from torchmanifold.lightning.metrics import GeometryMetrics
from torchmanifold.lightning.monitor import GeometryMonitor
from torchmanifold.lightning.networks import Autoencoder, Denoiser
from torchmanifold.lightning.regularizer import Regularizer

__all__ = [
    "Autoencoder",
    "Denoiser",
    "FileData",
    "GeometryMetrics",
    "GeometryMonitor",
    "Regularizer",
    "ShapeData",
]
