"""Makes onnxruntime behave as TI documents onnxruntime_tidl, and fail wherever the documented protocol is not kept.

Sources: examples/osrt_python and docs/ in https://github.com/TexasInstruments/edgeai-tidl-tools. As in TI's parser, an
option counts only in its exact spelling, and any other is ignored in silence. It computes as the emulated 10.1 does.
"""

import json
import os
import pickle
import sys
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[4])]

import forked
import onnx
import onnxruntime

from sdkdiff._cases.case import Case
from sdkdiff._emulator.driver import compile, load
from sdkdiff._graph.model import Model
from tests.emulator.jobs import job_for

COMPILE, INFER, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"
FAULT = os.environ.get("STAND_IN_FAULT")
ADVANCED = """calibration_frames calibration_iterations quantization_scale_type add_data_convert_ops prequantized_model
activation_clipping weight_clipping bias_calibration channel_wise_quantization mixed_precision_factor
output_feature_16bit_names_list params_16bit_names_list"""
READ = {
    *("tensor_bits", "accuracy_level", "max_num_subgraphs", "deny_list", "deny_list:layer_type"),
    *("deny_list:layer_name", "allow_list:layer_name", *(f"advanced_options:{name}" for name in ADVANCED.split())),
}
DEFAULTS = {"advanced_options:calibration_frames": "20", "advanced_options:calibration_iterations": "50"}
RealSession = onnxruntime.InferenceSession
used_in_this_process = set()


def open_session(model, *arguments, providers=(), **more):
    if COMPILE in providers or INFER in providers:
        return Session(model, *arguments, providers=providers, **more)
    return RealSession(model, *arguments, providers=providers, **more)


class Session:
    def __init__(self, path, sess_options, providers, provider_options):
        self.real = RealSession(path, sess_options, providers=[CPU])
        self.providers, self.given, self.frames = providers, provider_options[0], []
        self.model = Model.from_proto(onnx.load(path))
        self.level = str(sess_options.graph_optimization_level)
        self.artifacts = Path(self.given["artifacts_folder"])
        self.net = self.artifacts / "subgraph_0_tidl_net.bin"
        self.release = Path(self.given["tidl_tools_path"], "versions.txt").read_text().strip()
        self.check_protocol(provider_options)
        for side in ("input", "output"):  # Users of TI's onnxruntime 1.23 report that it needs these.
            assert sess_options.get_session_config_entry(f"session.disable_{side}_validation") == "1"
        ignored = {"tensor_bits"} if FAULT == "ignore_tensor_bits" else set()
        self.options = {**DEFAULTS, **{key: str(value) for key, value in self.given.items() if key in READ - ignored}}
        if FAULT == "segfault":
            os.kill(os.getpid(), 11)
        if FAULT == "fall_back":
            self.providers = [CPU]

    def check_protocol(self, provider_options):
        assert self.providers in ([COMPILE, CPU], [INFER, CPU])
        assert provider_options[1] == {}
        used_in_this_process.add(self.providers[0])
        assert len(used_in_this_process) == 1, "TIDL-3845: compile and inference in one process"
        tools = os.environ["TIDL_TOOLS_PATH"]
        assert self.given["tidl_tools_path"] == tools
        assert tools in os.environ["LD_LIBRARY_PATH"].split(":")
        assert os.environ["SOC"] in ("am62a", "am67a", "am68a", "am68pa", "am69a")
        print("options", json.dumps({**self.given, "SOC": os.environ["SOC"]}))
        if self.providers[0] == COMPILE:
            assert list(self.artifacts.iterdir()) == []
            assert os.path.isfile(self.given.get("object_detection:meta_layers_names_list", __file__))

    def get_providers(self):
        return self.providers

    def disable_fallback(self):
        pass

    def run(self, names, feeds):
        if self.providers[0] == COMPILE:
            self.frames.append(feeds)
            if len(self.frames) == int(self.options["advanced_options:calibration_frames"]) and FAULT != "no_artifacts":
                self.write_artifacts()
        elif self.net.exists():
            return self.run_on_the_dsp(names, feeds)
        return self.real.run(names, feeds)

    def emulated(self, options, frames):
        typed = ",".join(f"{key}={value.replace(', ', '+')}" for key, value in options.items())
        job = job_for(f"v10.1:{typed}", Case("model", self.model, tuple(frames)))
        compile(job)
        return job

    def write_artifacts(self):
        placement = self.emulated(self.options, self.frames).placement
        labelled = zip(self.model.index.labels, self.model.index.nodes, strict=True)
        labels = [label for label, node in labelled if node.op_type != "Constant"]
        chosen = [at for at, label in enumerate(labels) if placement.get(label, "?")[0] == "DSP" and FAULT != "no_dsp"]
        numbers = [1, len(chosen), *chosen] if chosen else [0]
        (self.artifacts / "allowedNode.txt").write_text("\n".join(map(str, numbers)) + "\n")
        (self.artifacts / "onnxrtMetaData.txt").write_text(f"numGraphNodes={len(labels) - (FAULT == 'fuse')}\n")
        (self.artifacts / "tempDir").mkdir()
        (self.artifacts / "tempDir" / "runtimes_visualization.svg").touch()
        if chosen:
            runs_on_a_pc = not int(self.given.get("advanced_options:partial_init_during_compile", 0))
            self.net.write_bytes(pickle.dumps((self.release, self.level, runs_on_a_pc, self.options, self.frames)))
            (self.artifacts / "subgraph_0_tidl_io_1.bin").touch()

    def run_on_the_dsp(self, names, feeds):
        release, level, runs_on_a_pc, options, frames = pickle.loads(self.net.read_bytes())
        assert (level, runs_on_a_pc) == (self.level, True)
        if release[:5] != self.release[:5]:
            print(f"VX_ZONE_ERROR: Network version - 0x{release[:5]}, Expected version - 0x{self.release[:5]}")
            return [0 * array for array in self.real.run(names, feeds)]
        if not self.frames:
            self.frames, self.job = frames, self.emulated(options, frames)
        if any(core == "ARM" for core, _ in self.job.placement.values()):
            assert os.environ.get("TIDL_RT_ONNX_VARDIM") == "1", "an ARM node got a tensor with six axes"
        outputs = load(self.job, "")(feeds)
        return [outputs[name] for name in names]


onnxruntime.InferenceSession = open_session
onnxruntime.get_available_providers = lambda: [INFER, COMPILE, CPU]
forked.install()
