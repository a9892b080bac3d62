"""What only shows in another process."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchmanifold as tm

SCRIPTS = Path(__file__).parent / "scripts"


def python(*arguments, **variables):
    environment = {**os.environ, "TRITON_INTERPRET": "0", **variables}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    python(SCRIPTS / "data_loader.py", start)


def test_a_forked_child_does_not_wait_for_its_parent_s_threads():
    code = """
import os, signal, torch
torch.set_num_threads(2)
points = torch.rand(10**6, 2).sin()[:3000]
if not os.fork():
    signal.alarm(100)
    import torchmanifold as tm
    os._exit(int(tm.knn(points, 5).distances[:, 0].any()))
assert os.wait()[1] == 0
"""
    python("-c", code)


def test_an_error_on_any_thread_reaches_the_caller():
    code = """
import pytest, torch
from torchmanifold._kernels.threads import run_all
torch.set_num_threads(3)
done = []
run_all(done.append, range(100))
assert sorted(done) == list(range(100))
with pytest.raises(ZeroDivisionError):
    run_all(lambda task: 1 / (task - 50), range(100))
"""
    python("-c", code)


def test_a_second_process_compiles_nothing(tmp_path):
    code = (
        "import torch, torchmanifold as tm;"
        "tm.soft_reach(torch.rand(3000, 2, requires_grad=True), 1).backward()"
    )
    first, second = (
        python("-c", code, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_DEBUG_CACHE="1") for _ in range(2)
    )
    assert "data saved" in first
    assert "data saved" not in second
    assert second.count("fused_") >= 2


def test_import_loads_torch_alone():
    code = "import sys, torchmanifold as tm; tm.estimate_geometry, tm.nn, tm.datasets;"
    code += "print(*sys.modules)"
    loaded = set(python("-c", code).split())
    assert not loaded & {"numba", "triton", "geoopt", "trimesh", "matplotlib", "scipy"}


def test_every_triton_kernel_compiles_for_hopper():
    pytest.importorskip("triton")
    lines = python(SCRIPTS / "compile_for_hopper.py").splitlines()
    modules = {line.split()[0].rpartition(".")[2] for line in lines}
    assert modules == {"order", "tree", "nearest", "partners", "on_triton", "jacobi"}


@pytest.mark.cuda
@pytest.mark.parametrize("ambient", [3, 8, 100])
@pytest.mark.parametrize(
    "layer", [tm.nn.TangentProjector, tm.nn.SecondFundamentalForm, tm.nn.SoftReach]
)
def test_layers_never_wait_for_the_gpu(layer, ambient):
    points = tm.datasets.torus(2048).lift(ambient).points.view(2, 1024, -1).cuda().requires_grad_()
    layer(2)(points).sum().backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        layer(2)(points).sum().backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert points.grad.isfinite().all()
