"""CIFAR-10-C's corruptions of one image in float64, by SciPy, Pillow and plain loops.

Each takes an image in [0, 1], its row of the published table, and the uniform draws to use.
"""

import colorsys
import io
import math

import numpy as np
from PIL import Image
from scipy import ndimage, signal, stats


def take(draws, *shape):
    return np.array([next(draws) for _ in range(math.prod(shape))]).reshape(shape)


def to_levels(x):
    return np.floor(np.clip(x, 0, 1) * 255 + 1e-9).astype(np.uint8)


def to_pillow(x):
    return Image.fromarray(to_levels(x if x.shape[2] == 3 else x[..., 0]))


def luma(x):
    return x @ [[0.299], [0.587], [0.114]] if x.shape[2] == 3 else x


def gaussian_noise(x, sigma, draws):
    return stats.norm.ppf(take(draws, *x.shape), x, sigma)


def shot_noise(x, photons, draws):
    return stats.poisson.ppf(take(draws, *x.shape), x * photons) / photons


def impulse_noise(x, share, draws):
    u = take(draws, *x.shape)
    return np.select([u < share / 2, u < share], [1, 0], x)


def defocus_blur(x, c, _):
    disk = np.array([[i * i + j * j <= c[0] ** 2 for i in range(-8, 9)] for j in range(-8, 9)])
    window = signal.windows.gaussian(3, c[1])
    kernel = signal.convolve2d(disk, np.outer(window, window), "same")[6:11, 6:11]
    return ndimage.correlate(x, kernel[..., None] / kernel.sum(), mode="mirror")


def glass_blur(x, c, draws):
    def blur(x):
        return ndimage.gaussian_filter(x, (c[0], c[0], 0), mode="nearest")

    x, choices = to_levels(blur(x)), (16 * take(draws, *x.shape[:2])).astype(int)
    for turn in range(c[1]):
        for i in range(x.shape[0] - 1, 1, -1):
            for j in range(x.shape[1] - 1, 1, -1):
                left, up = divmod(choices[i, j] // 4**turn % 4, 2)
                x[i, j], x[i - up, j - left] = x[i - up, j - left], x[i, j]
    return blur(x / 255)


def smear(x, radius, sigma, degrees):
    kernel = np.zeros((4 * radius + 1, 4 * radius + 1, 1))
    for step in range(2 * radius + 1):
        offset = step * np.exp(1j * np.radians(degrees))
        at = 2 * radius + round(offset.imag), 2 * radius + round(offset.real)
        kernel[at] += stats.norm.pdf(step, scale=sigma)
    padded = np.pad(x, ((2 * radius,) * 2, (2 * radius,) * 2, (0, 0)), "edge")
    return np.round(255 * signal.correlate(padded, kernel / kernel.sum(), "valid", "fft")) / 255


def motion_blur(x, c, draws):
    return smear(x, *c, -45 + 90 * next(draws))


def enlarge(x, factor):
    def middle(x, height, width):
        top, left = (x.shape[0] - height) // 2, (x.shape[1] - width) // 2
        return x[top : top + height, left : left + width]

    part = middle(x, *(math.ceil(side / factor) for side in x.shape[:2]))
    return middle(ndimage.zoom(part, (factor, factor, 1), order=1, mode="nearest"), *x.shape[:2])


def zoom_blur(x, stop, _):
    return np.mean([x] + [enlarge(x, factor) for factor in np.arange(1, stop, 0.01)], axis=0)


def snow(x, c, draws):
    angle = -135 + 90 * next(draws)
    layer = enlarge(stats.norm.ppf(take(draws, *x.shape[:2], 1), c[0], c[1]), c[2])
    layer = smear(to_levels(layer * (layer >= c[3])) / 255, c[4], c[5], angle)
    x = c[6] * x + (1 - c[6]) * np.maximum(x, 1.5 * luma(x) + 0.5)
    return x + layer + np.rot90(layer, 2)


def fog(x, c, draws):
    side = max(2 ** math.ceil(math.log2(max(x.shape[:2]))), 2)
    heights, half, wibble = np.zeros((side, side)), side // 2, 100
    next(draws)  # The corner's, which stays 0.
    diagonal, straight = [(-1, -1), (-1, 1), (1, -1), (1, 1)], [(-1, 0), (1, 0), (0, -1), (0, 1)]
    while half:
        for top, left, around in (half, half, diagonal), (0, half, straight), (half, 0, straight):
            for i in range(top, side, 2 * half):
                for j in range(left, side, 2 * half):
                    near = [
                        heights[(i + a * half) % side, (j + b * half) % side] for a, b in around
                    ]
                    heights[i, j] = sum(near) / 4 + wibble * wibble * (2 * next(draws) - 1)
        half, wibble = half // 2, wibble / c[1]
    clouds = ((heights - heights.min()) / np.ptp(heights))[: x.shape[0], : x.shape[1], None]
    return (x + c[0] * clouds) * x.max() / (x.max() + c[0])


def brightness(x, amount, _):
    def lighten(pixel):
        hue, saturation, value = colorsys.rgb_to_hsv(*np.broadcast_to(pixel, 3))
        return colorsys.hsv_to_rgb(hue, saturation, min(value + amount, 1))[: len(pixel)]

    return np.array([[lighten(pixel) for pixel in row] for row in x], float)


def contrast(x, factor, _):
    return factor * x + (1 - factor) * x.mean((0, 1))


def elastic_transform(x, c, draws):
    (height, width), half = x.shape[:2], max(min(x.shape[:2]) // 3, 10)
    corners = np.array([[half, half], [-half, half], [-half, -half]])
    corners += [height // 2, width // 2]
    moved = corners + c[2] * (2 * take(draws, 3, 2) - 1)
    back = np.linalg.solve(np.c_[moved, np.ones(3)], corners).T
    field = 2 * take(draws, height, width, 2) - 1
    field = c[0] * ndimage.gaussian_filter(field, (c[1], c[1], 0), mode="reflect", truncate=3)
    positions = np.indices((height, width)) + np.moveaxis(field, 2, 0)
    planes = [ndimage.affine_transform(p, back, order=1, mode="mirror") for p in np.rollaxis(x, 2)]
    return np.dstack(
        [ndimage.map_coordinates(p, positions, order=1, mode="reflect") for p in planes]
    )


def pixelate(x, share, _):
    image = to_pillow(x)
    small = image.resize([max(int(side * share), 1) for side in image.size], Image.Resampling.BOX)
    return np.reshape(small.resize(image.size, Image.Resampling.BOX), x.shape) / 255


def jpeg_compression(x, quality, _):
    to_pillow(x).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.reshape(Image.open(file), x.shape) / 255


PUBLISHED = {
    gaussian_noise: [0.04, 0.06, 0.08, 0.09, 0.10],
    shot_noise: [500, 250, 100, 75, 50],
    impulse_noise: [0.01, 0.02, 0.03, 0.05, 0.07],
    defocus_blur: [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)],
    glass_blur: [(0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)],
    motion_blur: [(6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5)],
    zoom_blur: [1.06, 1.11, 1.16, 1.21, 1.26],
    snow: [
        (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
        (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
        (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
        (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
        (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
    ],
    fog: [(0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)],
    brightness: [0.05, 0.1, 0.15, 0.2, 0.3],
    contrast: [0.75, 0.5, 0.4, 0.3, 0.15],
    elastic_transform: 32
    * np.array(
        [(0, 0, 0.08), (0.05, 0.2, 0.07), (0.08, 0.06, 0.06), (0.1, 0.04, 0.05), (0.1, 0.03, 0.03)]
    ),
    pixelate: [0.95, 0.9, 0.85, 0.75, 0.65],
    jpeg_compression: [80, 65, 58, 50, 40],
}
