"""An sdkdiff driver for OpenCV's DNN module. It runs beside the SDK and imports nothing from sdkdiff."""

import cv2


def version(settings):
    return cv2.__version__


def run(job):
    job.stage("compile")
    try:
        net = cv2.dnn.readNetFromONNX(job.model_file())
    except cv2.error as error:
        if "Can't create layer" in str(error):
            job.refuse("OpenCV does not have one of the model's operators")
        raise
    net.enableFusion(job.options["fusion"] == "on")

    job.stage("run")
    outputs = []
    for sample in job.inputs:
        for name, array in sample.items():
            net.setInput(array, name)
        outputs.append({name: net.forward(name).copy() for name in job.output_names})
    return outputs
