"""Fixtures for the tests and for the examples in docstrings and docs."""

import importlib.util
import os
from pathlib import Path

import pytest
import torch

import torchmanifold as tm

HAS_CUDA = torch.cuda.is_available()
HAS_TRITON = importlib.util.find_spec("triton") is not None

if not HAS_CUDA:
    os.environ["TRITON_INTERPRET"] = "1"  # read when the kernels are imported
if not HAS_TRITON:
    collect_ignore_glob = ["torchmanifold/*cuda*", "*/on_triton.py", "*/jacobi.py"]
collect_ignore = ["tests/scripts", "torchmanifold/search/cluster.py"]
if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # the workers already fill the cores

BACKENDS = [
    pytest.param(("numba", "cpu"), id="numba"),
    pytest.param(("torch", "cpu"), id="torch"),
    pytest.param(("triton", "cuda"), id="triton", marks=pytest.mark.cuda),
    pytest.param(("torch", "cuda"), id="torch-cuda", marks=pytest.mark.cuda),
]
if os.environ.get("TORCHMANIFOLD_CLUSTER"):  # see `make test-cluster`
    BACKENDS = [
        pytest.param(("torch_cluster", "cpu"), id="cluster"),
        pytest.param(("torch_cluster", "cuda"), id="cluster-cuda", marks=pytest.mark.cuda),
    ]
INTERPRETER = pytest.param(
    ("triton", "cpu"),
    id="interpreter",
    marks=pytest.mark.skipif(HAS_CUDA or not HAS_TRITON, reason="stands in for a GPU"),
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not HAS_CUDA:
        pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def _seed_and_names(doctest_namespace):
    torch.manual_seed(0)
    doctest_namespace.update(tm=tm, torch=torch)


@pytest.fixture(params=BACKENDS)
def device(request):
    """Runs a test on each backend, and gives the device for its tensors."""
    with tm.backend(request.param[0]):
        yield torch.device(request.param[1])


@pytest.fixture(params=[*BACKENDS, INTERPRETER])
def any_device(request):
    """The same with Triton's interpreter too, which needs tiny inputs."""
    with tm.backend(request.param[0]):
        yield torch.device(request.param[1])


@pytest.fixture
def data():
    if "TORCHMANIFOLD_DATA" not in os.environ:
        pytest.skip("TORCHMANIFOLD_DATA is not set")
    return Path(os.environ["TORCHMANIFOLD_DATA"])
