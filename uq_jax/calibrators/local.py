"""Local temperature scaling: a temperature for each pixel, from the logits and image around it."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.descent import BATCH_SIZE, Params, check_budget, descend, mean_and_deviation
from uq_jax.calibrators.origin import Origin
from uq_jax.calibrators.pixels import VOID, Frame, Frames, Images, floored_log_probs, read_pixels
from uq_jax.calibrators.temperature import divide_keeping_prediction, starting_temperature
from uq_jax.errors import InputError
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.outcomes import pick
from uq_jax.metrics.probabilities import divide_logits, log_softmax

# The taps of a 5 x 5 convolution with dilation 2, as offsets of row and column.
_RADIUS = 4
_TAPS = np.array(list(itertools.product(range(-_RADIUS, _RADIUS + 1, 2), repeat=2)))
_CENTRE = len(_TAPS) // 2
_LEAST = 0.01  # The lowest temperature, as a share of the global one.
_ROUNDS = 4
_SAMPLE_ELEMENTS = 2**25
_START_PIXELS = 20_000


@calibrator
class LocalTemperatureScaling(Calibrator):
    """`logits / temperature_map(logits, image=image)`. It never changes a prediction.

    It takes logits `[..., H, W, C]`, and if it was fitted with images, `image` `[..., H, W, K]`.

    Attributes:
        temperature: The best single temperature, which the network multiplies.
    """

    kind = "local_temperature"
    temperature: Array
    mean: Array  # [C + K], of the log-probabilities and then the image's channels
    deviation: Array
    logit_kernel: Array  # [taps, C, 8]: four leaves and four gates
    image_kernel: Array  # [taps, K, 1]: the fifth leaf
    bias: Array  # [9]

    def __call__(self, logits: ArrayLike, *, image: ArrayLike | None = None) -> Array:
        return self._scale(logits, image)

    def temperature_map(self, logits: ArrayLike, *, image: ArrayLike | None = None) -> Array:
        """Each pixel's temperature, `[..., H, W]`. It is positive."""
        return self._map(logits, image)

    def map_logits(self, logits: Array) -> Array:
        return self(logits)

    def check_arrays(self) -> None:
        logits, image = (jnp.zeros((1, 1, n)) for n in (self.num_classes, self._num_channels))
        jax.eval_shape(self.__call__, logits, image=image)

    @property
    def _num_channels(self) -> int:
        return len(self.mean) - self.num_classes

    @compiled
    def _scale(self, logits: ArrayLike, image: ArrayLike | None) -> Array:
        return divide_keeping_prediction(self.prepared(logits), self._map(logits, image)[..., None])

    @compiled
    def _map(self, logits: ArrayLike, image: ArrayLike | None) -> Array:
        logits = self.prepared(logits)
        if logits.ndim < 3:
            raise InputError(f"Local temperatures need logits [..., H, W, C], not {logits.shape}.")
        needed = (*logits.shape[:-1], self._num_channels)
        image = jnp.asarray(image) if image is not None and needed[-1] else logits[..., :0]
        if image.shape != needed:
            raise InputError(
                f"This calibrator was fitted with images: pass image= of shape {needed}."
            )
        inputs = self._standardised(logits, _as_floats(image))
        maps = lax.map(self._map_one, inputs.reshape(-1, *inputs.shape[-3:]))
        return maps.reshape(needed[:-1])

    def _map_one(self, inputs: Array) -> Array:
        padded = jnp.pad(inputs, [(_RADIUS, _RADIUS)] * 2 + [(0, 0)], constant_values=jnp.nan)

        def add_tap(total: Array, tap: tuple[Array, Array]) -> tuple[Array, None]:
            (row, column), weights = tap
            shifted = lax.dynamic_slice(padded, (row, column, jnp.int32(0)), inputs.shape)
            return total + jnp.matmul(_filled(shifted, inputs), weights, precision="highest"), None

        corners = jnp.asarray(_TAPS + _RADIUS, jnp.int32)
        total = jnp.zeros((*inputs.shape[:2], len(self.bias)), jnp.float32)
        return self._mix(lax.scan(add_tap, total, (corners, self._kernel()))[0])

    def _standardised(self, logits: Array, image: Array) -> Array:
        return (_features(logits, image) - self.mean) / self.deviation

    def _kernel(self) -> Array:
        """The nine convolutions as one, `[taps, C + K, 9]`."""
        return jax.vmap(jax.scipy.linalg.block_diag)(self.logit_kernel, self.image_kernel)

    def _mix(self, convolved: Array) -> Array:
        """The tree of gates, from `[..., 9]` to temperatures. All zeros give `temperature`."""
        a, b, c, d, *gates, of_image = jnp.moveaxis(convolved + self.bias, -1, 0)

        def mix(gate: int, left: Array, right: Array) -> Array:
            return right + jax.nn.sigmoid(gates[gate]) * (left - right)

        mixed = mix(3, mix(2, mix(0, a, b), mix(1, c, d)), of_image)
        factor = jax.nn.softplus(mixed + float(np.log(np.expm1(1 - _LEAST))))
        return self.temperature * (_LEAST + factor)


def fit_local_temperature(
    logits: Images,
    labels: Images,
    *,
    images: Images = None,
    num_steps: int = 2000,
    learning_rate: float = 3e-3,
    seed: int = 0,
    void: int | None = VOID,
    where: Images = None,
    weights: Images = None,
) -> LocalTemperatureScaling:
    """Fits the network by NLL, starting from the best single temperature. Call it outside `jit`.

    Nothing at a void pixel is read, even as a neighbour. A neighbour that is void, NaN or beyond
    the edge is replaced by the pixel itself.

    Args:
        logits: `[N, H, W, C]`, or a sequence of `[H, W, C]` of any sizes. Images are read one at a
            time, so they may be memory-mapped.
        labels: `[N, H, W]` integers, or a sequence of `[H, W]`.
        images: `[N, H, W, K]` or a sequence of `[H, W, K]`. uint8 is divided by 255; floats must be
            scaled alike when fitting and applying. Without them it reads the logits alone.
        num_steps: Steps of Adam, each on 512 pixels drawn from all images.
        learning_rate: Adam's first, which falls to 0 as a cosine.
        seed: Draws the pixels and the first weights.
        void: The label of pixels that take no part, or None.
        where: Bool masks like `labels`. False makes a pixel void too.
        weights: Arrays like `labels`, at least 0. Whole numbers act as repeated pixels. Any others
            are the chances of independent draws.

    Returns:
        A calibrator of `[..., H, W, C]` logits, with `temperature_map`. It never changes a
        prediction.

    Reference:
        Ding et al. (2021), arXiv:2008.05105.
    """
    check_budget(num_steps, learning_rate)
    frames = Frames(logits, labels, void, where, images, weights)
    rng = np.random.default_rng(seed)
    counts, classes, channels = frames.counts(), frames.num_classes, frames.num_channels
    *pixels, colours = frames.sample(counts, _START_PIXELS, rng, _read_centres)
    start = {"temperature": starting_temperature(*pixels)}
    start["mean"], start["deviation"] = mean_and_deviation(_features(pixels[0], colours))
    params = {
        # Leaves that start equal stay equal, and their gates never learn.
        "logit_kernel": jnp.float32(rng.normal(0, 0.01, (len(_TAPS), classes, 8))),
        "image_kernel": jnp.float32(np.zeros((len(_TAPS), channels, 1))),
        "bias": jnp.float32(np.zeros(9)),
    }
    size = min(num_steps * BATCH_SIZE, _SAMPLE_ELEMENTS // (len(_TAPS) * (classes + channels)))
    draw = functools.partial(frames.sample, counts, size, rng, _read_patches)
    budget = {"num_steps": num_steps, "learning_rate": learning_rate, "num_rounds": _ROUNDS}
    params = descend(_loss, params, start, draw, rng, **budget)
    return _model(start, params, classes)


def _model(start: Params, params: Params, classes: int) -> LocalTemperatureScaling:
    return LocalTemperatureScaling(**start, **params, num_classes=classes, origin=Origin())


def _loss(params: Params, start: Params, patches: Array, labels: Array, colours: Array) -> Array:
    """The network is one convolution deep, so a pixel's patch is all that it needs."""
    model = _model(start, params, patches.shape[-1])
    inputs = model._standardised(patches, colours)
    inputs = _filled(inputs, inputs[:, _CENTRE, None])
    temperature = model._mix(jnp.tensordot(inputs, model._kernel(), 2, precision="highest"))
    scaled = divide_logits(patches[:, _CENTRE], temperature[:, None])
    log_likelihood = pick(log_softmax(scaled), labels)
    # No temperature helps a label of probability 0.
    return -jnp.where(jnp.isneginf(log_likelihood), 0, log_likelihood).mean()


def _read_centres(frame: Frame, rows: np.ndarray, columns: np.ndarray) -> Sequence[np.ndarray]:
    return *read_pixels(frame, rows, columns), _as_floats(frame.image[rows, columns])


def _read_patches(frame: Frame, rows: np.ndarray, columns: np.ndarray) -> Sequence[np.ndarray]:
    """Logits `[n, taps, C]`, labels `[n]` and colours `[n, taps, K]`, with NaN for the unknown."""
    height, width = frame.kept.shape
    y, x = rows[:, None] + _TAPS[:, 0], columns[:, None] + _TAPS[:, 1]
    unknown = ~np.pad(frame.kept, _RADIUS)[y + _RADIUS, x + _RADIUS]
    logits, labels, colours = _read_centres(frame, y.clip(0, height - 1), x.clip(0, width - 1))
    logits[unknown], colours[unknown] = np.nan, np.nan
    return logits, labels[:, _CENTRE], colours


@jax.jit
def _features(logits: Array, image: Array) -> Array:
    return jnp.concatenate([floored_log_probs(logits), image], -1)


def _filled(neighbours: Array, centres: Array) -> Array:
    return jnp.where(jnp.isfinite(neighbours), neighbours, centres)


def _as_floats(image: Any) -> Any:
    return image.astype(np.float32) / np.float32(255 if image.dtype == np.uint8 else 1)
