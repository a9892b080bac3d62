"""Launch Triton kernels."""

from typing import Any

import torch
from torch import Tensor


def launch(kernel: Any, programs: int, first: Tensor, *args: Any, **options: Any) -> None:
    """Run ``programs`` copies of a kernel, on the device of its first argument."""
    with torch.cuda.device_of(first):
        kernel[(programs,)](first, *args, enable_fp_fusion=True, **options)
