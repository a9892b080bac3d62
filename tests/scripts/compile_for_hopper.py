"""Compile every Triton kernel for sm_90, with the arguments that the library launches it with.

Run as a script: it replaces Triton's driver. Launches do nothing, so only their shapes are real.
Prints a line for each kernel, with its registers and spilled bytes.
"""

import re
import subprocess
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from torchmanifold._cloud import pack
from torchmanifold._fuse import on_triton
from torchmanifold.fit import fused
from torchmanifold.fit.jacobi import jacobi
from torchmanifold.fit.jet import Borrowed, Model
from torchmanifold.fit.job import Job
from torchmanifold.fit.patch import Patch
from torchmanifold.geometry.local import ALL_FIELDS
from torchmanifold.geometry.result import all_fields
from torchmanifold.search import PairTest, arrange, cuda


class Hopper:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compile_only(kernel, grid):
    def build(*args, **options):
        cubin = kernel.warmup(*args, grid=grid, **options).asm["cubin"]
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            usage = re.search(r"REG:\d+ STACK:\d+", subprocess.check_output(command, text=True))
        print(kernel.__module__, kernel.__name__, args[0].dtype, usage[0], flush=True)

    return build


def launch_everything(ambient, dim, dtype, ks, degrees):
    cloud = pack(torch.randn(300, ambient, dtype=dtype))
    sites, ones = arrange(cloud).sites, torch.ones(300, dtype=dtype)
    cuda.arrange(cloud.points, cloud.ids, 1, True)
    for k in ks:
        cuda.nearest(sites, sites, k)
    frames = torch.ones(300, ambient, dim, dtype=dtype)
    test = PairTest(frames, frames[..., 0] if ambient == dim + 1 else None, ones)
    for variant in (test, test._replace(foot_variance=ones, tilt_variance=ones, margin=3.0)):
        cuda.partners(sites, variant, torch.arange(300), ones)
    index = torch.zeros(300, 24, dtype=torch.int32)
    for degree in degrees:
        model = Model(ambient, dim, degree, wide=False)
        fields = (*all_fields(ambient, dim), "unevenness")
        jobs = [(False, Job(Patch, model, fields, "triton"))]
        if degree == 2:
            for formula in (Patch, Borrowed):
                jobs += [(True, Job(formula, model, ("form",), "triton"))]
            jobs += [(True, Job(Patch, model, ALL_FIELDS, "triton"))]
        for backward, job in jobs:
            table = ones.new_ones(300, job.columns)
            on_triton.run(
                fused._recipe(job, dtype, backward), sites.points, ones[None], table, index
            )


if __name__ == "__main__":
    triton.runtime.driver.set_active(Hopper())
    JITFunction.__getitem__ = compile_only
    launch_everything(3, 2, torch.float32, ks=(24, 100), degrees=(2, 4))
    launch_everything(4, 2, torch.float64, ks=(16,), degrees=(2,))
    launch_everything(2, 1, torch.float32, ks=(1,), degrees=(2,))
    jacobi(torch.eye(48)[None])
    jacobi(torch.eye(5, dtype=torch.float64)[None])
