"""An sdkdiff driver for OpenCV's DNN module. It runs beside the SDK and imports nothing from sdkdiff."""

import os

import cv2


def version(settings):
    return cv2.__version__


def load(job, artefact):
    """OpenCV has no compiler, so the artefact is the model itself."""
    try:
        net = cv2.dnn.readNetFromONNX(os.path.join(artefact, "model.onnx"))
    except cv2.error as error:
        if "Can't create layer" in str(error):
            job.refuse("OpenCV does not have one of the model's operators")
        raise
    net.enableFusion(job.options["fusion"] == "on")
    cv2.setNumThreads(job.options["threads"])

    def infer(sample):
        for name, array in sample.items():
            net.setInput(array, name)
        return {name: net.forward(name).copy() for name in job.output_names}

    return infer
