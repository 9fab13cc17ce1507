"""What rknn-toolkit2's verbose log says about a build: the rules that fired, each layer's core, and the cost."""

import re
from typing import Dict, List, NamedTuple, Set

_RULE = re.compile(r"^D\s+(\w+): remove node = \[(.*?)\](?:, add node = \[(.*)\])?\s*$", re.MULTILINE)
_FAILED_RULE = re.compile(r"You can add disable_rules=\['(\w+)'\]")
_NAME = re.compile(r"'([^']*)'")
# The columns are ID, OpType, DataType, Target, shapes, Cycles(DDR/NPU/Total), RW(KB) and FullName. A fused layer's
# name ends in its type.
_LAYER = re.compile(
    r"^D RKNN: \S+ \d+ +(\w+) +(\w+) +([NCG]PU) .*? \d+/\d+/(\d+) [^:\n]*(?::(.*?)(?:_\1)?)? *$", re.MULTILINE
)
_MEMORY = re.compile(r"Total (?:Internal|Weight) Memory Size: ([\d.e+]+)KB")
_CONSTANT_OUTPUTS = re.compile(r"These outputs \[(.*?)\] of model are constants")
# Healthy models get the line about an unknown target too.
_ERROR = re.compile(r"E RKNN: (?:\[[\d:.]+\] )?(?!\[|Unkown op target)(.+)$", re.MULTILINE)
_NOISE = re.compile(r"^D RKNN: \S+ (>>>>|<<<<|finish |-----)")
_LAYOUT_OPS = ("Reshape", "Transpose")
_WIDE_TYPES = ("INT16", "FLOAT16", "BFLOAT16", "FLOAT", "FLOAT32")


class LoggedLayer(NamedTuple):
    op_type: str
    data_type: str
    core: str
    cycles: int
    name: str

    @property
    def is_wide(self) -> bool:
        return self.data_type in _WIDE_TYPES


def fired_rules(log: str) -> List[str]:
    """In order, and last the one that raised, if any did."""
    return list(dict.fromkeys([rule for rule, _, _ in _RULE.findall(log)] + _FAILED_RULE.findall(log)))


def errors(log: str) -> List[str]:
    """Of the code generator, which logs them and carries on."""
    return list(dict.fromkeys(_ERROR.findall(log)))


def complaints(log: str) -> List[str]:
    """Of the Python API, before it returns an error code."""
    return re.findall(r"^E \w+: (?!\[)(.+)$", re.sub(r"\x1b\[[\d;]*m", "", log), re.MULTILINE)


def dropped_outputs(log: str) -> List[str]:
    """Those that were folded into constants. The compiled model does not give them."""
    return [name for names in _CONSTANT_OUTPUTS.findall(log) for name in _NAME.findall(names)]


def layers(log: str) -> List[LoggedLayer]:
    rows = [row for row in _LAYER.findall(log) if row[0] not in ("InputOperator", "OutputOperator")]
    return [LoggedLayer(op_type, dtype, core, int(cycles), name) for op_type, dtype, core, cycles, name in rows]


def memory_bytes(log: str) -> int:
    """Activations and weights together."""
    return int(sum(float(kilobytes) for kilobytes in _MEMORY.findall(log)) * 1024)


def layer_of_each_node(log: str) -> Dict[str, LoggedLayer]:
    """By the name of an ONNX node, the layer that does its work. Rules rename nodes, and the log says how."""
    origins: Dict[str, Set[str]] = {}
    for _, removed, added in _RULE.findall(log):
        replaced = {origin for name in _NAME.findall(removed) for origin in origins.get(name, (name,))}
        origins.update((name, replaced) for name in _NAME.findall(added))
    found: Dict[str, LoggedLayer] = {}
    # The last one wins: a layer that computes over one that only reshapes for it, and then the CPU's over the NPU's.
    for layer in sorted(layers(log), key=lambda layer: (layer.op_type not in _LAYOUT_OPS, layer.core == "CPU")):
        found.update(dict.fromkeys(origins.get(layer.name, (layer.name,)), layer))
    return found


def without_noise(log: str) -> str:
    return "".join(line for line in log.splitlines(True) if not _NOISE.match(line))
