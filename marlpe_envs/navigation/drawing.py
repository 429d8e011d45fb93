"""A picture of cooperative navigation."""

import colorsys

import numpy as np
from numpy.typing import NDArray

from marlpe._core.arrays import Floats
from marlpe.envs.navigation.particles import LANDMARK, POSITION, RADIUS

_PIXELS = 400
_LANDMARK_RADIUS = 0.05
_LEAST_EXTENT = 1.25  # landmarks lie within 1 of the centre


def picture(bodies: Floats) -> NDArray[np.uint8]:
    """Pale agents and dark landmarks on white, with y upwards. The view widens to hold them all."""
    extent = max(_LEAST_EXTENT, np.abs(bodies[POSITION]).max() + RADIUS)
    xs, pixel = np.linspace(-extent, extent, _PIXELS, retstep=True)
    ys = xs[::-1]
    image = np.ones((_PIXELS, _PIXELS, 3))
    for kind, radius, lightness in (POSITION, RADIUS, 0.7), (LANDMARK, _LANDMARK_RADIUS, 0.35):
        for i, (x, y) in enumerate(bodies[kind]):
            hue = 0.6 + i / bodies.shape[1]
            colour = colorsys.hls_to_rgb(hue, lightness, 0.7)
            rows, columns = np.ix_(abs(ys - y) < radius + pixel, abs(xs - x) < radius + pixel)
            distances = np.hypot(xs[columns] - x, ys[rows] - y)
            covered = ((radius - distances) / pixel + 0.5).clip(0, 1)  # smooths the disc's edge
            image[rows, columns] += covered[..., None] * (colour - image[rows, columns])
    return (255 * image).round().astype(np.uint8)
