"""Compile serial Numba kernels and spread them over torch's thread count.

Numba's own ``parallel=True`` kills forked DataLoader workers, so kernels release the GIL instead.
"""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np
import torch

Task = TypeVar("Task")

_UNROLLED = 8
_TASKS_PER_THREAD = 8


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first call, and cache on disk wherever Numba finds a writable folder."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A function that is inlined into the kernels that call it."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)(function)


def extent(size: int) -> Any:
    """Something whose ``len`` is ``size``. A tuple's is known to the compiler, so loops unroll."""
    return (0,) * size if size <= _UNROLLED else np.empty(size, np.int8)


def run_all(work: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Call ``work`` on each task, from this thread and the pool's."""
    pending = list(tasks)
    queue = iter(pending)

    def drain() -> None:
        try:
            for task in queue:
                work(task)
        finally:
            pending.clear()  # after an error or Ctrl-C, the other threads stop too

    threads = torch.get_num_threads()
    helpers = [_pool(threads).submit(drain) for _ in range(min(threads, len(pending)) - 1)]
    try:
        drain()
    finally:
        for future in helpers:
            if not future.cancel():
                future.result()


def spans(size: int, grain: int, pieces: int | None = None) -> list[tuple[int, int]]:
    """Cut ``range(size)`` at multiples of ``grain``, by default into a few pieces a thread."""
    pieces = pieces or _TASKS_PER_THREAD * torch.get_num_threads()
    step = grain * max(1, -(-size // (grain * pieces)))
    return [(start, min(start + step, size)) for start in range(0, size, step)]


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="torchmanifold")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
