"""A compiler whose estimate of cycles follows from the graph, and whose releases get dearer in planted ways."""

CYCLES = {"Conv": 1000, "Sigmoid": 200, "Sqrt": 3000}
OTHER_CYCLES = 50


def compile(job):
    faults, off = job.settings["faults"], job.options.get("passes_off", ())
    fuses = "fusion" not in faults and "FuseSwish" not in off
    total, made_by = 0, {}
    for node in job.nodes:
        operator, cycles = node["op_type"], CYCLES.get(node["op_type"], OTHER_CYCLES)
        made_by.update(dict.fromkeys(node["outputs"], operator))
        if node["constant"]:
            cycles *= "folding" in faults and operator == "Sqrt"
        elif operator == "Mul" and "Sigmoid" in map(made_by.get, node["inputs"]):
            cycles = 0 if fuses else 900
        elif operator == "Conv" and "kernel" in faults and node["attributes"].get("group", 1) > 1:
            cycles *= 4
        elif operator == "Conv" and "pass" in faults and "Tiling" not in off:
            cycles *= 2
        total += cycles
    job.estimates["cycles"] = total or 1
    return job.artefact_folder
