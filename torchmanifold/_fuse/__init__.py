"""Turn a formula over one point and its neighbours into fast code, with its derivative.

A small one runs on ``symbols``. Their trace is differentiated, cut into loops over the neighbours
(``program``), and compiled as SIMD code (``on_numba``) or as a Triton kernel (``on_triton``).
A large one is recorded on a ``tape``, which one CPU kernel plays (``player``).
So the formula exists once, whatever the size, device and direction.
"""
