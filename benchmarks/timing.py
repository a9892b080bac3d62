"""Time contenders side by side, and print the ratios."""

import statistics
import time
from collections.abc import Callable

import torch

Call = Callable[[], object]

_SECONDS = 2.0  # for each contender
_REST = 0.05  # lets the last contender's threads stop spinning


def milliseconds(calls: dict[str, Call]) -> dict[str, float]:
    """Warm medians. The contenders take turns, so that they share the machine's other load."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(3):
        for name, call in calls.items():
            time.sleep(_REST)
            _seconds(call)
            turn = [_seconds(call)]
            while sum(turn) < _SECONDS / 3 and len(turn) < 20:
                turn.append(_seconds(call))
            times[name] += turn
    return {name: 1e3 * statistics.median(runs) for name, runs in times.items()}


def compare(work: str, ours: Call, peers: dict[str, Call], target: str = "") -> None:
    """Print one row of a Markdown table."""
    memory = ""
    if torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        ours()
        memory = f", {torch.cuda.max_memory_allocated() / 1e6:,.0f} MB"
    times = milliseconds({"ours": ours, **peers})
    own = times.pop("ours")
    others = ", ".join(f"{name} {ms:,.1f}" for name, ms in times.items())
    ratio = f"{min(times.values()) / own:.1f}x" if times else ""
    print(f"| {work} | {own:,.1f}{memory} | {others} | {ratio} | {target} |", flush=True)


def print_header() -> None:
    print("| Work | Ours, ms | Peers, ms | Ratio | Target |\n|---|---|---|---|---|")


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start
