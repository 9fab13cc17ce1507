"""What holds for Qualcomm's HTP, whichever SDK drives it."""

FUNCTION_BITS = {"Sigmoid": 13, "Tanh": 13, "Softmax": 8}
"""At 16 bits these are approximated. On the simulator they are up to 5, 4 and 180 steps off."""
PROVIDER_OPTIONS = (
    "htp_arch",
    "soc_model",
    "vtcm_mb",
    "htp_graph_finalization_optimization_mode",
    "offload_graph_io_quantization",
)
"""Those of onnxruntime's QNN provider that are options of the `qnn` toolchain."""
