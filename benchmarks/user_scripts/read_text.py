"""Reads pictures with RapidOCR's own package, which runs three networks on onnxruntime."""

from rapidocr_onnxruntime import RapidOCR

engine = RapidOCR()
for number in range(8):
    print("RESULT", engine(f"text{number}.png")[0])
