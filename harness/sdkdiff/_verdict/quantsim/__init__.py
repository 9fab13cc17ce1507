"""Simulations of a correct toolchain: the model, fake-quantised in many ways and run on onnxruntime."""
