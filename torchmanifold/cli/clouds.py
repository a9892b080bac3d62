"""What a command works on: several small clouds as one batch, or a large one in pieces."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from torchmanifold._cloud import pack
from torchmanifold.cli.ranks import Ranks
from torchmanifold.io.table import Columns, Table
from torchmanifold.search import Arranged, arrange, knn, nearest

_PROBE_EVERY, _HALO = 512, 8192  # enough neighbours for the widest automatic patch
_NEAREST = 32

Pointwise = Callable[[Tensor, Tensor | None], dict[str, Tensor]]  # of points and a batch vector


class NotNeeded(Exception):
    """This rank has done its share of a cloud."""


@dataclass
class Outcome:
    """What a command found in one cloud."""

    table: Table  # to write: the input, or new points with its attributes
    fields: Columns
    featured: str  # the field to show first
    summary: dict[str, Any]  # for --json
    lines: dict[str, str]  # the same for people


@dataclass(frozen=True)
class Clouds:
    tables: list[Table]
    points: Tensor  # of all of them, on the CPU
    dim: int
    device: torch.device
    chunk: int
    ranks: Ranks = field(default_factory=Ranks)
    progress: tqdm | None = None

    @property
    def is_large(self) -> bool:
        return len(self.points) > self.chunk

    @property
    def stride(self) -> int:
        return -(-len(self.points) // self.chunk) or 1

    def sample(self) -> tuple[Tensor, Tensor | None]:
        """All the points and their batch vector or, from a large cloud, the ``sampled`` rows."""
        if len(self.tables) == 1:
            return self.points[self.sampled()].to(self.device), None
        sizes = torch.tensor([len(table.points) for table in self.tables])
        return self.points.to(self.device), torch.repeat_interleave(sizes).to(self.device)

    def sampled(self) -> Tensor:
        """One row at random from each run of ``stride``: a fixed step could follow scan lines."""
        runs = torch.arange(len(self.points) // self.stride) * self.stride
        return runs + torch.randint(
            self.stride, runs.shape, generator=torch.Generator().manual_seed(0)
        )

    def from_sample(self, values: Tensor, points: Tensor) -> Tensor:
        """The value at the nearest point of the sample."""
        return values[knn(self.sample()[0], 1, queries=points).indices[:, 0]]

    def map(self, function: Pointwise, k: int | None = None) -> list[Columns]:
        """Each cloud's values of a function that needs only the points around each point."""
        if not self.is_large:
            self.lead()
            found = {name: x.cpu().numpy() for name, x in function(*self.sample()).items()}
            ends = itertools.accumulate((len(table.points) for table in self.tables), initial=0)
            return [{n: x[a:b] for n, x in found.items()} for a, b in itertools.pairwise(ends)]
        whole: Columns = {}
        failures = []
        for piece in self._pieces(function, k):
            if isinstance(piece, Exception):
                failures.append(piece)
                continue
            rows, parts = piece
            for name, part in parts.items():
                if name not in whole:
                    whole[name] = np.empty((len(self.points), *part.shape[1:]), part.dtype)
                whole[name][rows] = part
        self.lead()
        if failures:
            raise failures[0]
        return [whole]

    def lead(self) -> None:
        """What follows is for one rank alone."""
        if self.ranks.rank:
            raise NotNeeded

    def _pieces(self, function: Pointwise, k: int | None) -> Iterator[Any]:
        """The ranks take turns at runs of the spatial order, which are compact regions."""
        count, share = self._share(k)
        if self.progress is not None:
            self.progress.total += count
        for _ in range(0, count, self.ranks.size):
            piece: Any = None
            if share:
                rows, own = share.pop(0)
                try:
                    found = function(self.points[rows].to(self.device), None)
                    piece = rows[:own].numpy(), {n: x[:own].cpu().numpy() for n, x in found.items()}
                    del found
                except ValueError as error:  # the other ranks must not be left waiting
                    piece = error
            for each in filter(None, self.ranks.gather(piece)):
                if self.progress is not None:
                    self.progress.update()
                yield each

    def _share(self, k: int | None) -> tuple[int, list[tuple[Tensor, int]]]:
        """The number of pieces, and this rank's. Finding all first frees the tree's memory."""
        arranged = arrange(pack(self.points), merge=False)
        starts = range(0, max(int(arranged.sites.bounds[-1]), 1), self.chunk)
        own = starts[self.ranks.rank :: self.ranks.size]
        return len(starts), [self._with_halo(arranged, start, k) for start in own]

    def _with_halo(self, arranged: Arranged, start: int, k: int | None) -> tuple[Tensor, int]:
        """The rows of a piece and then of the points around it, and how many are its own."""
        sites, live = arranged.sites, int(arranged.sites.bounds[-1])
        own = torch.arange(start, min(start + self.chunk, live))
        needed = torch.zeros(len(sites) + 1, dtype=torch.bool)
        searches = [(own, k)] if k else [(own, _NEAREST), (own[::_PROBE_EVERY], _HALO)]
        for queries, count in searches:
            for part in queries.split(max(1, 2**24 // count)):
                needed.numpy()[nearest(sites, count, sites.subset(part)).numpy()] = True
        needed[own] = False
        rows = [arranged.rows[own]]
        if not start:  # rows that are not finite have no site, and join the first piece
            rows.append((arranged.of_row >= live).nonzero()[:, 0])
        return torch.cat([*rows, arranged.rows[needed[:-1]]]), sum(map(len, rows))
