"""An animated GIF of bounded size."""

import math
from collections.abc import Callable
from typing import Any, BinaryIO

from numpy.typing import NDArray
from PIL import Image

MOST_FPS = 50  # viewers slow down a GIF that asks for more

_MOST_FRAMES = 300
_LONGEST_SIDE = 600  # in pixels
_PAUSE = 1000  # on the last frame, in milliseconds


class Gif:
    """Evenly spaced frames of an episode that is expected to take `length` steps.

    All get the size of the first, and are held in a byte for each pixel.
    """

    def __init__(self, length: int) -> None:
        self._spacing = math.ceil(length / (_MOST_FRAMES - 1))
        self._frames: list[Image.Image] = []

    def offer(self, time: int, is_last: bool, draw: Callable[[], NDArray[Any]]) -> None:
        """Keep the RGB picture that `draw` gives after `time` steps, if a frame is due."""
        if time % self._spacing == 0 and len(self._frames) == _MOST_FRAMES:  # it takes longer
            self._spacing *= 2
            del self._frames[1::2]
        if is_last or time % self._spacing == 0:
            self._add(draw())

    def _add(self, picture: NDArray[Any]) -> None:
        image = Image.fromarray(picture)
        size = self._frames[0].size if self._frames else _fitting(image.size)
        is_enlarged = size[0] > image.width  # a grid's cells must stay sharp
        resampling = Image.Resampling.NEAREST if is_enlarged else Image.Resampling.BOX
        image = image.resize(size, resampling)
        self._frames.append(image.quantize(method=Image.Quantize.FASTOCTREE))

    def write(self, file: BinaryIO, fps: float) -> None:
        """The frames in an endless loop."""
        first, *others = self._frames
        durations = [10 * round(100 / fps)] * len(self._frames)  # a GIF counts in hundredths
        durations[-1] += _PAUSE
        first.save(file, "GIF", save_all=True, append_images=others, duration=durations, loop=0)


def _fitting(size: tuple[int, int]) -> tuple[int, int]:
    """Scaled down to the longest side, or up by a whole factor."""
    longer = max(size)
    scale = _LONGEST_SIDE / longer if longer > _LONGEST_SIDE else _LONGEST_SIDE // longer
    width, height = (max(round(scale * side), 1) for side in size)
    return width, height
