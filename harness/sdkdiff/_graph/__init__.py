"""ONNX graphs: holding, reading and cutting them. Nothing here runs a model."""
