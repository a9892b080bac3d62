"""Watch the geometry of a submodule's output."""

from typing import Any

import torch
from matplotlib.figure import Figure
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from torchmanifold._cloud import as_integer
from torchmanifold.lightning.metrics import GeometryMetrics

_MOST_CLOUDS = 8  # on each rank, in an epoch
_WIDEST_CLOUD = 4


class GeometryMonitor(Callback):
    """Logs ``GeometryMetrics`` of a submodule's output as ``geometry/<module>/<name>``.

    It watches validation, or training if there is none. Loggers that take pictures get one.

    Args:
        module: A name from ``named_modules()``, such as ``"encoder.2"``.
        dim: The manifold's dimension. Found from the data by default.
        clouds: Whether each sample of the output is a cloud, and not one flattened point. By
            default it is if the output has the shape ``(B, N, D)`` with D up to 4.
        max_points: The most points to keep of a manifold.
        every_n_epochs: How often to look.
    """

    def __init__(
        self,
        module: str,
        dim: int | None = None,
        *,
        clouds: bool | None = None,
        max_points: int = 4096,
        every_n_epochs: int = 1,
    ) -> None:
        self.module, self.clouds = module, clouds
        self.every_n_epochs = as_integer(every_n_epochs, "every_n_epochs", least=1)
        self.metrics = GeometryMetrics(dim, max_points=max_points)
        self._hook: RemovableHandle | None = None
        self._clouds_left = 0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        names = dict(pl_module.named_modules())
        if self.module not in names:
            listed = ", ".join(repr(name) for name in names if name and name.count(".") < 2)
            raise ValueError(f"There is no submodule {self.module!r}. Choose from {listed}.")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.enable_validation:
            self._start(trainer, pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._start(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish(trainer, pl_module)

    on_validation_epoch_end = on_train_epoch_end

    def on_exception(self, *_: Any) -> None:
        self._stop()

    def _start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or (trainer.current_epoch + 1) % self.every_n_epochs == 0:
            self.metrics.to(pl_module.device).reset()
            self._clouds_left = _MOST_CLOUDS
            self._hook = pl_module.get_submodule(self.module).register_forward_hook(self._record)

    def _stop(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook = None

    def _record(self, _: nn.Module, __: Any, output: Any) -> None:
        output = output[0] if isinstance(output, tuple | list) else output
        if not isinstance(output, Tensor) or output.ndim < 2:
            raise ValueError(
                f"{self.module!r} must return a tensor with a row for each sample, or a tuple that "
                "starts with one. Watch another submodule."
            )
        narrow = output.ndim == 3 and output.shape[2] <= _WIDEST_CLOUD
        if not (narrow if self.clouds is None else self.clouds):
            self.metrics.update(output.flatten(1))
        elif self._clouds_left > 0:
            self.metrics.update(output.reshape(-1, *output.shape[-2:])[: self._clouds_left])
            self._clouds_left -= len(output)

    def _finish(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._hook is None:
            return
        self._stop()
        if not self.metrics.update_called:
            raise ValueError(f"{self.module!r} was not called in this epoch. Watch one that is.")
        found = self.metrics.compute()
        prefix = f"geometry/{self.module or 'output'}"
        # The ranks agree already, so synchronising changes nothing but Lightning's warning.
        pl_module.log_dict({f"{prefix}/{name}": x for name, x in found.items()}, sync_dist=True)
        if not trainer.is_global_zero or self.metrics.latest is None:
            return
        for logger in trainer.loggers:
            experiment = getattr(logger, "experiment", None)
            if hasattr(logger, "log_image"):  # Weights & Biases
                logger.log_image(prefix, [_picture(*self.metrics.latest)])
            elif experiment is not None and hasattr(experiment, "add_figure"):  # TensorBoard
                experiment.add_figure(prefix, _picture(*self.metrics.latest), trainer.global_step)


def _picture(points: Tensor, curvatures: Tensor) -> Figure:
    """The two widest directions of the points, coloured by curvature."""
    centred = (points.double() - points.double().mean(0)).nan_to_num(0, 0, 0).cpu()
    plane = centred @ torch.linalg.svd(centred, full_matrices=False)[2][:2].T
    x, y = torch.nn.functional.pad(plane, (0, 2 - plane.shape[1])).T
    figure = Figure(figsize=(5, 4), layout="constrained")
    axes = figure.add_subplot(aspect="equal", adjustable="datalim")
    axes.scatter(x, y, s=6, color="lightgrey")
    limit = curvatures.float().nanquantile(0.98).nan_to_num(1).item()
    dots = axes.scatter(x, y, s=6, c=curvatures.float().cpu(), vmin=0, vmax=limit)
    figure.colorbar(dots, label="largest curvature")
    return figure
