"""Train one step under DDP, with uneven batches, and save what each rank saw."""

import os
import sys

import torch
from pytorch_lightning import LightningModule, Trainer
from torch.utils.data import DataLoader

import torchmanifold as tm
from torchmanifold.lightning import GeometryMetrics, Regularizer

SAMPLE = tm.datasets.ellipsoid(500).with_gaussian_noise(0.01).points.double()


class Model(LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3, 3).double()
        losses = tm.nn.ResidualLoss(2), tm.nn.CurvatureLoss(2), tm.nn.ReachLoss(2)
        self.regularizers = torch.nn.ModuleList(Regularizer(loss, 0.5) for loss in losses)
        self.regularizers.append(
            Regularizer(tm.nn.ReachLoss(2, 1.0), 1, bank=tm.nn.MemoryBank(64, 3), name="hinge")
        )
        self.found = {}

    def train_dataloader(self):
        parts = SAMPLE.split([200, 300]) if self.trainer.world_size == 2 else [SAMPLE]
        return DataLoader(parts[self.global_rank], 500)

    def training_step(self, points, _):
        metrics = GeometryMetrics(2, max_points=400)
        metrics.update(points)
        self.found["pooled"] = metrics.compute()
        metrics.reset()
        metrics.update(points.view(-1, 100, 3))
        self.found["clouds"] = metrics.compute()
        moved = points + 0.3 * self.layer(points).tanh()
        weights = points[:, 0].abs()
        return sum(
            r(self, moved, weights=weights, mask=points[:, 1] < 1.1) for r in self.regularizers
        )

    def on_before_optimizer_step(self, _):
        self.found["gradients"] = [parameter.grad.clone() for parameter in self.parameters()]
        torch.save(self.found, f"{sys.argv[1]}/{self.global_rank}-of-{self.trainer.world_size}.pt")

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


if __name__ == "__main__":
    options = {"logger": False, "enable_checkpointing": False, "use_distributed_sampler": False}
    for ranks, strategy in ((1, "auto"), (2, "ddp"))["LOCAL_RANK" in os.environ :]:
        Trainer(accelerator="cpu", devices=ranks, strategy=strategy, max_steps=1, **options).fit(
            Model()
        )
