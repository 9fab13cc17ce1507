"""Fixed-point kernels. Each builder takes a `LayerSite` and returns a `Kernel`; `engine.py` chooses among them."""
