"""Rewriting a model so that it computes the same function and no longer meets a toolchain's fault.

A rewrite knows only ONNX. The search knows only the oracle's answers: neither sees a toolchain's name.
"""
