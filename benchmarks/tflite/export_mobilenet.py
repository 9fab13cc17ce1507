"""timm's MobileNetV2 as TensorFlow's converter quantises it, with uint8 pictures in and uint8 scores out.

It runs where TensorFlow is:  export_mobilenet.py WEIGHTS.npz PICTURES.npy OUT.tflite
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

_STAGES = ((1, 1), (2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))
"""The number of blocks in each, and the stride of its first."""
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
weights, pictures = np.load(sys.argv[1]), np.load(sys.argv[2])


def layer(x, convolution, norm, stride=1, *, clipped=True):
    kernel = weights[f"{convolution}.weight"]
    gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
    kernel, margin = kernel * gain[:, None, None, None], kernel.shape[-1] // 2
    with tf.name_scope(convolution):
        if stride > 1:
            x = tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]])
        strides, padding = [1, stride, stride, 1], "VALID" if stride > 1 else "SAME"
        if kernel.shape[1] == 1:
            x = tf.nn.depthwise_conv2d(x, kernel.transpose(2, 3, 0, 1), strides, padding)
        else:
            x = tf.nn.conv2d(x, kernel.transpose(2, 3, 1, 0), strides, padding)
        x = tf.nn.bias_add(x, weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"])
        return tf.nn.relu6(x) if clipped else x


@tf.function(input_signature=[tf.TensorSpec((1, *pictures.shape[1:]), name="picture")])
def network(picture):
    x = layer((picture - 255 * _MEAN) / (255 * _DEVIATION), "conv_stem", "bn1", 2)
    x = layer(layer(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1"), "blocks.0.0.conv_pw", "blocks.0.0.bn2", clipped=False)
    for stage, (count, stride) in list(enumerate(_STAGES))[1:]:
        for number in range(count):
            name = f"blocks.{stage}.{number}"
            y = layer(x, f"{name}.conv_pw", f"{name}.bn1")
            y = layer(y, f"{name}.conv_dw", f"{name}.bn2", 1 if number else stride)
            y = layer(y, f"{name}.conv_pwl", f"{name}.bn3", clipped=False)
            x = x + y if number else y
    x = tf.reduce_mean(layer(x, "conv_head", "bn2"), [1, 2])
    return tf.nn.bias_add(x @ weights["classifier.weight"].T, weights["classifier.bias"])


converter = tf.lite.TFLiteConverter.from_concrete_functions([network.get_concrete_function()])
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: ([picture[None].astype(np.float32)] for picture in pictures)
converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
converter.inference_input_type = converter.inference_output_type = tf.uint8
Path(sys.argv[3]).write_bytes(converter.convert())
