"""Pretrained .tflite models through the vendors' importers, and behind a board that is wrong in one operator."""
