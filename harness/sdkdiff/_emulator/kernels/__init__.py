"""Fixed-point kernels. Each builder takes a `Site` and returns a `Kernel`; `build.py` chooses among them."""
