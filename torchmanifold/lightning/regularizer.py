"""Add a loss to a ``LightningModule``: weighted, scheduled, logged and gathered."""

import math
import re
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from torch import Tensor, nn

from torchmanifold._cloud import check_amount
from torchmanifold.nn import MemoryBank, gather

_ROW_INPUTS = ("mask", "weights", "ids")


class Regularizer(nn.Module):
    """A loss with its weight. ``regularizer(self, points)`` in a step gives the term to add.

    It logs the unweighted value. Under DDP, ``(N, D)`` rows are samples of one manifold, so they
    are gathered from all ranks, and the gradients are those of the whole batch. Clouds of their
    own, and calls that pass ``batch``, ``edge_index`` or ``reference``, stay on their rank.

    Args:
        loss: Such as ``ResidualLoss``. It gets the call's other arguments.
        weight: The full weight.
        ramp: The share of the training steps over which the weight rises from 0.
        decay: The factor that the weight has reached, geometrically, by the last step.
        bank: Supplies a reference. The call may then pass the samples' ``ids``.
        name: For the log. By default the loss's class in snake case.
    """

    def __init__(
        self,
        loss: nn.Module,
        weight: float,
        *,
        ramp: float = 0.0,
        decay: float = 1.0,
        bank: MemoryBank | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        if not 0 <= ramp <= 1:
            raise ValueError(f"ramp is a share of the training steps, from 0 to 1, got {ramp}.")
        self.loss, self.bank, self.ramp = loss, bank, ramp
        self.weight, self.decay = check_amount(weight, "weight"), check_amount(decay, "decay")
        self.name = name or re.sub("(?<=.)([A-Z])", r"_\1", type(loss).__name__).lower()

    def forward(self, module: LightningModule, *arguments: Any, **inputs: Any) -> Tensor:
        *values, points = arguments
        inputs = {name: value for name, value in inputs.items() if value is not None}
        if isinstance(points, Tensor) and points.ndim == 2 and set(inputs) <= set(_ROW_INPUTS):
            values = [gather(x) if isinstance(x, Tensor) else x for x in values]
            points, inputs = gather(points), {name: gather(x) for name, x in inputs.items()}
        if self.bank is not None:
            inputs |= self.bank(points, inputs.pop("ids", None), inputs.get("mask"))
        value, trainer = self.loss(*values, points, **inputs), module.trainer
        if not trainer.predicting:
            stage = "train" if trainer.training else "test" if trainer.testing else "val"
            module.log(f"{stage}/{self.name}", value, batch_size=1, sync_dist=not trainer.training)
        return self.weight_at(_progress(trainer) if self._is_scheduled(trainer) else 1.0) * value

    def weight_at(self, progress: float) -> float:
        """At this share of the training steps."""
        risen = min(progress / self.ramp, 1.0) if self.ramp else 1.0
        return self.weight * risen * self.decay**progress

    def extra_repr(self) -> str:
        return f"weight={self.weight}, ramp={self.ramp}, decay={self.decay}"

    def _is_scheduled(self, trainer: Trainer) -> bool:
        return trainer.state.fn == "fit" and (self.ramp > 0 or self.decay != 1)


def _progress(trainer: Trainer) -> float:
    steps = trainer.estimated_stepping_batches
    if not 0 < steps < math.inf:
        raise ValueError(
            "ramp and decay need to know how long the training is. Pass the Trainer max_steps, "
            "or max_epochs with a data set that has a length."
        )
    return min(trainer.global_step / steps, 1.0)
