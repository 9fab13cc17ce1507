"""Bringing back the accuracy that quantisation took: by rewrites, by calibration, and by the fewest wider layers."""
