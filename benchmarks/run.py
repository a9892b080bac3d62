"""Print the tables of docs/performance.md: python benchmarks/run.py [PART ...]."""

import platform
import sys

import torch
from processes import processes
from scaling import scaling
from side_by_side import cpu, cuda, losses, reconstruction, search
from sizes import sizes

if __name__ == "__main__":
    has_gpu = torch.cuda.is_available()
    usual = [
        *([cuda] if has_gpu else [cpu, search, reconstruction]),
        losses,
        scaling,
        sizes,
        processes,
    ]
    parts = {part.__name__: part for part in (*usual, cpu, search, reconstruction, cuda)}
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {platform.machine()}")
    print(torch.cuda.get_device_name() if has_gpu else "no GPU")
    for part in [parts[name] for name in sys.argv[1:]] or usual:
        part()
