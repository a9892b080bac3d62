"""What the Numba and Triton kernels stand on. Nothing here knows about geometry."""
