"""Makes onnxruntime behave as TI documents onnxruntime_tidl, and fail wherever the documented protocol is not kept.

The values are the CPU's. Conv and Relu count as offloaded. Source: the documentation and examples in
https://github.com/TexasInstruments/edgeai-tidl-tools.
"""

import json
import os
from pathlib import Path

import onnx
import onnxruntime

COMPILE, INFER, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"
FAULT = os.environ.get("STAND_IN_FAULT")
RealSession = onnxruntime.InferenceSession
used_in_this_process = set()


class Session:
    def __init__(self, path, sess_options, providers, provider_options):
        self.real = RealSession(path, sess_options, providers=[CPU])
        self.providers, self.options, self.runs = providers, provider_options[0], 0
        self.graph = onnx.load(path).graph
        self.level = str(sess_options.graph_optimization_level)
        if providers != [CPU]:
            self.check_protocol(provider_options)

    def check_protocol(self, provider_options):
        assert self.providers in ([COMPILE, CPU], [INFER, CPU])
        assert provider_options[1] == {}
        used_in_this_process.add(self.providers[0])
        assert len(used_in_this_process) == 1, "TIDL-3845: compile and inference in one process"
        tools = os.environ["TIDL_TOOLS_PATH"]
        assert self.options["tidl_tools_path"] == tools
        assert tools in os.environ["LD_LIBRARY_PATH"].split(":")
        print("options", json.dumps({**self.options, "SOC": os.environ.get("SOC")}))
        self.artifacts = Path(self.options["artifacts_folder"])
        if self.providers[0] == INFER:
            assert (self.artifacts / "subgraph_0_tidl_net.bin").read_text() == self.level
        else:
            assert list(self.artifacts.iterdir()) == []
            assert len(self.graph.node) == 1 or self.graph.value_info, "shape inference must come first"
            self.partition()

    def partition(self):
        if FAULT == "segfault":
            os.kill(os.getpid(), 11)
        if FAULT == "fall_back":
            self.providers = [CPU]
        denied = [name.strip() for name in self.options.get("deny_list", "").split(",")]
        nodes = [node for node in self.graph.node if node.op_type != "Constant"]
        chosen = [at for at, node in enumerate(nodes) if node.op_type in {"Conv", "Relu"} - set(denied)]
        numbers = [1, len(chosen), *chosen] if chosen else [0]
        (self.artifacts / "allowedNode.txt").write_text("\n".join(map(str, numbers)) + "\n")
        (self.artifacts / "onnxrtMetaData.txt").write_text(f"numGraphNodes={len(nodes) - (FAULT == 'fuse')}\n")

    def get_providers(self):
        return self.providers

    def disable_fallback(self):
        pass

    def run(self, names, feeds):
        self.runs += 1
        frames = int(self.options.get("advanced_options:calibration_frames", 20))
        if self.providers[0] == COMPILE and self.runs == frames and FAULT != "no_artifacts":
            (self.artifacts / "subgraph_0_tidl_net.bin").write_text(self.level)
            (self.artifacts / "subgraph_0_tidl_io_1.bin").touch()
        outputs = self.real.run(names, feeds)
        if self.providers == [CPU]:
            return outputs
        return [array.reshape((1,) * (6 - array.ndim) + array.shape) for array in outputs]


onnxruntime.InferenceSession = Session
onnxruntime.get_available_providers = lambda: [INFER, COMPILE, CPU]
