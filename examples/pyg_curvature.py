"""Does curvature help a small graph network? python examples/pyg_curvature.py.

The task is to name the shape that a noisy, turned and scaled cloud was drawn from.
"""

from functools import cache, partial

import torch
from comparison import Scores, compare
from torch import Tensor, nn
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, PointNetConv, global_max_pool, global_mean_pool

import torchmanifold as tm

SHAPES = (
    tm.datasets.sphere,
    partial(tm.datasets.ellipsoid, axes=(1.15, 1.0, 0.9)),
    partial(tm.datasets.bumped_sphere, height=0.2, width=0.3),
    partial(tm.datasets.torus, major=1.0, minor=0.35),
    partial(tm.datasets.torus, major=1.0, minor=0.45),
)
POINTS, EPOCHS = 256, 15
ADD_CURVATURE = tm.pyg.AddGeometry(2, ["principal_curvatures"], k=24, orient="outward", cat=True)


@cache
def clouds(count: int, seed: int) -> list[Data]:
    random, found = torch.Generator().manual_seed(seed), []
    pools = [
        shape(20_000, seed=seed).with_gaussian_noise(0.01, seed=seed).points for shape in SHAPES
    ]
    for label in torch.arange(count) % len(SHAPES):
        pos = pools[label][torch.randperm(20_000, generator=random)[:POINTS]]
        pos = pos @ torch.linalg.qr(torch.randn(3, 3, generator=random)).Q
        pos *= (0.9 + 0.2 * torch.rand((), generator=random)) / pos.norm(dim=1).mean()
        near = tm.knn(pos, 8).indices
        edges = torch.stack([near.flatten(), torch.arange(POINTS).repeat_interleave(8)])
        found.append(ADD_CURVATURE(Data(pos=pos, edge_index=edges, y=label)))
    return found


class Classifier(nn.Module):
    def __init__(self, curvature: bool) -> None:
        super().__init__()
        self.curvature = curvature
        self.first = PointNetConv(MLP([3 + 2 * curvature + 3, 32, 32]), add_self_loops=False)
        self.second = PointNetConv(MLP([32 + 3, 32]), add_self_loops=False)
        self.head = MLP([64, 32, len(SHAPES)])

    def forward(self, batch: Batch) -> Tensor:
        x = torch.cat([batch.pos, batch.x.asinh()], 1) if self.curvature else batch.pos
        for layer in (self.first, self.second):
            x = layer(x, batch.pos, batch.edge_index).relu()
        return self.head(
            torch.cat([pool(x, batch.batch) for pool in (global_max_pool, global_mean_pool)], 1)
        )


def run(method: str, rate: float, seed: int) -> Scores:
    torch.manual_seed(seed)
    model = Classifier(curvature=method == "Positions and curvature")
    optimizer = torch.optim.Adam(model.parameters(), rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in DataLoader(clouds(160, seed), 16, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), batch.y).backward()
            optimizer.step()
        schedule.step()
    test = Batch.from_data_list(clouds(200, 1000 + seed))
    with torch.no_grad():
        return {"Error, %": 100 * (model.eval()(test).argmax(1) != test.y).float().mean().item()}


if __name__ == "__main__":
    rates = (0.003, 0.01, 0.03)
    compare(run, {"Positions": rates, "Positions and curvature": rates}, (0,), (1, 2, 3))
