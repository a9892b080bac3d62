"""Turn a formula over one point and its neighbours into a kernel, and its derivative into another.

The formula runs once on symbols (``symbols``). Its trace is differentiated and cut into loops over
the neighbours (``program``), and then written out as SIMD code (``on_numba``) or as a Triton
kernel (``on_triton``). So the formula exists once, whatever the device and direction.
"""
