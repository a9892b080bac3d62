"""Time contenders side by side, and print the ratios."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

Call = Callable[[], object]

_TURN = 0.3  # seconds that a contender repeats for, in each of three turns
_SLOW = 1.5  # seconds: a call that takes longer is timed once
_REST = 0.03  # lets the last contender's threads stop spinning


def milliseconds(calls: dict[str, Call]) -> dict[str, float]:
    """Warm medians. The contenders take turns, so that they share the machine's other load."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(3):
        for name, call in calls.items():
            if turn and times[name][0] > _SLOW:
                continue
            time.sleep(_REST)
            runs = [_seconds(call)]
            while sum(runs) < _TURN and len(runs) < 20:
                runs.append(_seconds(call))
            times[name] += runs[1:] or runs
    return {name: 1e3 * statistics.median(runs) for name, runs in times.items()}


def megabytes(call: Call) -> float:
    """The peak that a call adds, on the GPU if one is in use. On a CPU it needs Linux."""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        call()
        return torch.cuda.max_memory_allocated() / 1e6
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status("VmRSS")
    call()
    return _status("VmHWM") - before


def compare(work: str, ours: Call, peers: dict[str, Call], target: str = "") -> None:
    """Print one row of a Markdown table."""
    ours()  # compiles
    memory, times = megabytes(ours), milliseconds({"ours": ours, **peers})
    own = times.pop("ours")
    others = ", ".join(f"{name} {ms:,.1f}" for name, ms in times.items())
    ratio = f"{min(times.values()) / own:.1f}x" if times else ""
    print_row(work, f"{own:,.1f}", f"{memory:,.0f}", others, ratio, target)


def print_header(*names: str) -> None:
    names = names or ("Work", "Ours, ms", "MB", "Peers, ms", "Ratio", "Target")
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _status(name: str) -> float:
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
