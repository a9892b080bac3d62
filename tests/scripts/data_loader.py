"""Estimate in the parent, and then in DataLoader workers that start as the argument says."""

import sys

import torch

import torchmanifold as tm


class Normals(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        return tm.estimate_normals(tm.datasets.sphere(20000, seed=seed).points, k=24)


if __name__ == "__main__":
    torch.set_num_threads(2)
    expected = [Normals()[seed] for seed in range(4)]
    options = {"num_workers": 2, "multiprocessing_context": sys.argv[1], "timeout": 120}
    found = list(torch.utils.data.DataLoader(Normals(), batch_size=None, **options))
    torch.testing.assert_close(found, expected)
