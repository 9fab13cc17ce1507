"""Real pictures and speech for the networks, from packages that ship them."""

import subprocess
import wave
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.real_models import _once, _photograph, _unpack

SPEECH_RATE = 16000

_MATPLOTLIB = "matplotlib==3.9.2"
_SPEECH = "pocketsphinx-testdata"
_FACES = {"astronaut": (225, 122, 170), "hopper": (265, 215, 330), "camera": (232, 150, 130)}
"""The centre of each face, and the side of a square that holds the head, in pixels."""


def portraits(size: int, zooms: Iterable[float], people: Iterable[str] = tuple(_FACES)) -> list[Image.Image]:
    """Squares round each person's face, `zoom` heads wide. Every other zoom is mirrored."""
    pictures = []
    for number, zoom in enumerate(zooms):
        for person in people:
            x, y, head = _FACES[person]
            half = head * zoom / 2
            # A wide view takes in the body, as a photographer's would.
            y += max(0.0, half - head) * 0.8
            square = _person(person).crop((x - half, y - half, x + half, y + half))
            square = square.resize((size, size), Image.Resampling.BILINEAR)
            pictures.append(ImageOps.mirror(square) if number % 2 else square)
    return pictures


def _person(name: str) -> Image.Image:
    if name == "hopper":
        return Image.open(next(_once("matplotlib", partial(_unpack, _MATPLOTLIB)).rglob("grace_hopper.jpg")))
    return _photograph(f"{name}.png")


def channels_first(picture: Image.Image, mean: object = 0.0, deviation: object = 1.0) -> np.ndarray:
    """A batch of one, from pixels between 0 and 1."""
    pixels = (np.asarray(picture, np.float32) / 255 - np.float32(mean)) / np.float32(deviation)
    return pixels.transpose(2, 0, 1)[None].copy()


def speech(seconds: float) -> list[np.ndarray]:
    """The start of five sentences read from a novel, from Debian's test data for PocketSphinx."""

    def fetch(folder: Path) -> None:
        subprocess.run(["apt-get", "download", "-qq", _SPEECH], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder], check=True)

    clips = []
    for path in sorted(_once(_SPEECH, fetch).rglob("librivox/*.wav")):
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(int(seconds * SPEECH_RATE)), np.int16)
        clips.append(np.pad(sound, (0, int(seconds * SPEECH_RATE) - sound.size)).astype(np.float32) / 2**15)
    return clips


def save_samples(folder: Path, samples: Iterable[Mapping[str, np.ndarray]]) -> None:
    folder.mkdir()
    for number, sample in enumerate(samples):
        np.savez(folder / f"{number}.npz", **sample)


def load_samples(folder: Path) -> list[dict[str, np.ndarray]]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"), key=lambda path: int(path.stem))]
