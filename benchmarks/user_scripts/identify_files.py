"""Tells the types of a few thousand files with Google's Magika, one short call of onnxruntime for each."""

import sysconfig
from pathlib import Path

from magika import Magika

magika = Magika()
for path in sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))[:2000]:
    print("RESULT", magika.identify_bytes(path.read_bytes()).score)
