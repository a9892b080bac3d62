"""Compile serial Numba kernels and spread them over torch's thread count.

Numba's own ``parallel=True`` kills forked DataLoader workers, so kernels release the GIL instead.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import torch

Task = TypeVar("Task")

_UNROLLED = 8
_TASKS_PER_THREAD = 8
_FORKED_WITHOUT_EXEC = 0x40  # a flag of Linux processes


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
    """Call ``work`` on each task, from this thread and others."""
    pending, errors = list(tasks), []
    queue, threads = iter(pending), torch.get_num_threads()

    def drain() -> None:
        try:
            for task in queue:
                work(task)
        except BaseException as error:  # Ctrl-C too, which would not get through OpenMP
            pending.clear()
            errors.append(error)

    if min(threads, len(pending)) > 1:
        _team(os.getpid(), threads)(drain)
    drain()
    if errors:
        raise errors[0]


def spans(size: int, grain: int, pieces: int | None = None) -> list[tuple[int, int]]:
    """Cut ``range(size)`` at multiples of ``grain``, by default into a few pieces a thread."""
    pieces = pieces or _TASKS_PER_THREAD * torch.get_num_threads()
    step = grain * max(1, -(-size // (grain * pieces)))
    return [(start, min(start + step, size)) for start in range(0, size, step)]


@functools.cache
def _team(process: int, size: int) -> Callable[[Callable[[], None]], None]:
    """Runs a function on ``size`` threads at once.

    torch's own threads spin for a while after each operation, and would keep others from the cores.
    So they do the work where we can reach them. They do not survive a fork.
    """
    with contextlib.suppress(OSError, AttributeError):  # not Linux, or a build without OpenMP
        if not _is_forked():
            parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
            return lambda function: parallel(ctypes.CFUNCTYPE(None)(function), None, size, 0)
    pool = ThreadPoolExecutor(size - 1, thread_name_prefix="torchmanifold")

    def on_pool(function: Callable[[], None]) -> None:
        helpers = [pool.submit(function) for _ in range(size - 1)]
        function()
        wait([future for future in helpers if not future.cancel()])

    return on_pool


def _is_forked() -> bool:
    flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
