import csv
import math
import subprocess
import sys
from pathlib import Path

import geoopt
import numpy as np
import pytest
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close
from torch.utils.data import DataLoader

import torchmanifold as tm
from torchmanifold import datasets as ds
from torchmanifold.lightning import (
    Denoiser,
    FileData,
    GeometryMetrics,
    GeometryMonitor,
    Regularizer,
    ShapeData,
)

ROOT = Path(__file__).parents[1]


def trainer(**options):
    silent = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    return Trainer(accelerator="cpu", log_every_n_steps=1, **silent | options)


class Stretch(LightningModule):
    """Doubles its input, and learns nothing."""

    def __init__(self, **schedule):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False))
        self.body[0].weight.data = 2 * torch.eye(3)
        self.regularizer = Regularizer(tm.nn.ResidualLoss(2), 8.0, **schedule)

    def training_step(self, points, _):
        term = self.regularizer(self, self.body(points))
        self.log("term", term)
        return term

    def validation_step(self, points, _):
        self.body(points)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)


@pytest.mark.parametrize(
    ("schedule", "weights"),
    [({}, [8, 8, 8, 8]), ({"ramp": 0.5}, [0, 4, 8, 8]), ({"decay": 1 / 16}, [8, 4, 2, 1])],
)
def test_the_weight_follows_its_schedule_and_the_log_is_unweighted(tmp_path, schedule, weights):
    logger, data = CSVLogger(tmp_path), ShapeData("torus", 800, noise=0.02, batch_size=200)
    trainer(logger=logger, max_epochs=1).fit(Stretch(**schedule), data)
    with open(f"{logger.log_dir}/metrics.csv") as file:
        ratios = [
            float(row["term"]) / float(row["train/residual_loss"]) for row in csv.DictReader(file)
        ]
    assert ratios == pytest.approx(weights)


@pytest.mark.parametrize("validation", [1.0, 0])
def test_the_monitor_logs_the_geometry_of_a_submodule(tmp_path, validation):
    logger, model = TensorBoardLogger(tmp_path), Stretch()
    run = trainer(
        logger=logger,
        max_epochs=1,
        limit_val_batches=validation,
        callbacks=GeometryMonitor("body.0"),
    )
    run.fit(model, ShapeData("sphere", 2000, batch_size=100))
    events = EventAccumulator(logger.log_dir).Reload()
    exact = {
        "scale": 2,
        "effective_rank": 3,
        "spacing": math.sqrt(4 * math.log(2) / 2000),
        "dimension": 2,
        "curvature": 0.5,
        "undersampling": math.sqrt(4 * 23 / 2000),
        "reach": 2,
        "reach_resolved": 1,
    }
    logged = {name: events.Scalars(f"geometry/body.0/{name}")[0].value for name in exact}
    assert logged == pytest.approx(exact, rel=0.05)
    assert events.Tags()["images"] == ["geometry/body.0"]
    assert not model.body[0]._forward_hooks


def test_an_unknown_submodule_lists_the_known():
    with pytest.raises(ValueError, match=r"'body\.0'"):
        trainer(max_epochs=1, callbacks=GeometryMonitor("head")).fit(Stretch(), ShapeData("torus"))


@pytest.mark.parametrize(
    "points", [torch.randn(500, 6), torch.ones(50, 3), torch.full((50, 3), torch.nan), torch.eye(3)]
)
def test_what_is_no_manifold_has_no_curvature_and_raises_nothing(points):
    metrics = GeometryMetrics()
    metrics.update(points)
    assert metrics.compute()["curvature"].isnan()


def test_clouds_are_averaged():
    metrics = GeometryMetrics(2)
    metrics.update(torch.stack([ds.sphere(600, radius=r).points for r in (1.0, 2.0)]))
    metrics.update(ds.sphere(900, radius=6.0).points[None])
    assert metrics.compute()["reach"].item() == pytest.approx(3, rel=0.01)


class Frames(LightningModule):
    def __init__(self):
        super().__init__()
        self.field = tm.nn.TangentField(
            ds.sphere(300).with_gaussian_noise(0.05).points, 2, smoothness=0.3
        )

    def training_step(self, *_):
        return self.field()

    def configure_optimizers(self):
        return geoopt.optim.RiemannianAdam(self.parameters(), 0.02)


def test_manifold_parameters_train_and_resume(tmp_path):
    whole, resumed, loader = Frames(), Frames(), DataLoader(range(3))
    trainer(max_epochs=2).fit(whole, loader)
    half = trainer(max_epochs=1)
    half.fit(Frames(), loader)
    half.save_checkpoint(tmp_path / "half.ckpt")
    trainer(max_epochs=2).fit(resumed, loader, ckpt_path=tmp_path / "half.ckpt")
    assert_close(resumed.field.frames.data, whole.field.frames.data)
    assert whole.field() < Frames().field()
    assert tm.Grassmann().check_point_on_manifold(whole.field.frames)


def test_files_keep_their_detail_far_from_the_origin(tmp_path):
    ball = ds.sphere(600, dtype=torch.float64).points.numpy() + np.array([5e5, 5e6, 100])
    np.save(tmp_path / "a[1].npy", np.vstack([ball[:300], np.full((1, 3), np.nan)]))
    np.save(tmp_path / "b.npy", ball[300:])
    data = FileData([tmp_path / "a[1].npy", f"{tmp_path}/b*.npy"], batch_size=60)
    data.setup("fit")
    rows = torch.cat([*data.train_dataloader(), *data.val_dataloader()])
    assert len(rows.unique(dim=0)) == 600
    assert tm.knn(ball, 1, queries=rows + data.centre).distances.max() < 1e-6

    cut = FileData(f"{tmp_path}/*.npy", cloud_size=100, batch_size=2)
    trainer(max_steps=2).fit(Denoiser(), cut)
    assert cut.training.shape == (11, 100, 3)
    with pytest.raises(ValueError, match="No file matches"):
        FileData(f"{tmp_path}/c*").setup("fit")


def test_the_denoiser_follows_motion_and_scale():
    network, points = Denoiser().double(), ds.torus(200, dtype=torch.float64).points[None]
    turn = 30 * torch.linalg.qr(torch.randn(3, 3, dtype=torch.float64))[0]
    assert_close(network(points @ turn + 5), network(points) @ turn + 5)


def python(*arguments, cwd):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=400
    )
    assert done.returncode == 0, done.stderr[-3000:]


def test_two_ranks_give_the_gradients_and_metrics_of_one(tmp_path):
    python(ROOT / "tests/scripts/two_ranks.py", tmp_path, cwd=tmp_path)
    alone = torch.load(tmp_path / "0-of-1.pt")
    assert all(gradient.abs().max() > 1e-3 for gradient in alone["gradients"])
    for rank in (0, 1):
        assert_close(torch.load(tmp_path / f"{rank}-of-2.pt"), alone, equal_nan=True)


@pytest.mark.parametrize("config", sorted(ROOT.glob("configs/*.yaml")), ids=lambda path: path.stem)
def test_each_config_trains_under_ddp_and_resumes(tmp_path, config):
    fit = "-m", "torchmanifold", "fit", "--config", config, "--trainer.accelerator=cpu"
    fit += "--trainer.check_val_every_n_epoch=1", "--trainer.limit_train_batches=1"
    python(
        *fit,
        "--trainer.max_steps=2",
        "--trainer.strategy",
        "ddp",
        "--trainer.devices=2",
        cwd=tmp_path,
    )
    (first,) = tmp_path.rglob("*.ckpt")
    python(*fit, "--trainer.max_steps=3", "--ckpt_path", first, cwd=tmp_path)
    (second,) = set(tmp_path.rglob("*.ckpt")) - {first}
    before, after = (torch.load(path, weights_only=True) for path in (first, second))
    assert (before["global_step"], after["global_step"]) == (2, 3)
    moves = [(after["state_dict"][k] - x).abs().max() for k, x in before["state_dict"].items()]
    assert 0 < max(moves) < 0.02  # one step of Adam


def test_layers_and_a_fitted_manifold_predict(tmp_path):
    clouds = torch.stack([tm.datasets.sphere(600, radius=r).points for r in (1, 2, 3)])

    class Measure(LightningModule):
        def __init__(self):
            super().__init__()
            self.form, self.reach = tm.nn.SecondFundamentalForm(2), tm.nn.SoftReach(2)
            self.unit = tm.nn.FittedManifold(clouds[0])

        def forward(self, points):
            bend = self.form(points).flatten(2).norm(dim=2).mean(1) / 2**0.5
            return torch.stack(
                [1 / bend, self.reach(points), 1 + self.unit.distance(points).mean(1)], 1
            )

    trainer = Trainer(accelerator="cpu", logger=False, default_root_dir=tmp_path)
    radii = torch.cat(trainer.predict(Measure(), DataLoader(clouds, 2)))
    torch.testing.assert_close(
        radii, torch.tensor([[1.0], [2], [3]]).expand(3, 3), rtol=0.1, atol=0
    )
