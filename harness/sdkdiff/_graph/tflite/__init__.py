"""TensorFlow Lite models, held as graphs that can be cut and edited like any other."""
