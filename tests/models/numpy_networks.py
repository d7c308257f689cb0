"""Forward passes of one image `[C, H, W]` in float64, with PyTorch's layouts and tensor names."""

import functools

import numpy as np
import scipy.fft
import scipy.ndimage
import scipy.special
import scipy.stats
from numpy.lib.stride_tricks import sliding_window_view


class Tensors(dict):
    """A state dict that draws each tensor when a layer first asks for it."""

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def draw(self, name, *shape, mean=0.0, spread=0.3):
        if name not in self:
            self[name] = mean + spread * (self.rng.random(shape, np.float32) - 0.5)
        return self[name].astype(np.float64)

    def kernel(self, name, *shape):
        return self.draw(f"{name}.weight", *shape, spread=4 / float(np.prod(shape[1:])) ** 0.5)

    def linear(self, name, x, outputs):
        return x @ self.kernel(name, outputs, x.shape[-1]).T + self.draw(f"{name}.bias", outputs)

    def conv(self, name, x, outputs, size, stride=1, padding=0, bias=False):
        kernel = self.kernel(name, outputs, len(x), size, size)
        y = np.tensordot(kernel, windows(x, size, stride, padding), ((1, 2, 3), (0, 3, 4)))
        return y + self.draw(f"{name}.bias", outputs)[:, None, None] if bias else y

    def affine(self, name, x):
        width = x.shape[-1]
        return x * self.draw(f"{name}.weight", width, mean=1) + self.draw(f"{name}.bias", width)

    def layer_norm(self, name, x, epsilon=1e-6):
        x = x - x.mean(-1, keepdims=True)
        return self.affine(name, x / np.sqrt(x.var(-1, keepdims=True) + epsilon))

    def batch_norm(self, name, x):
        mean = self.draw(f"{name}.running_mean", len(x))
        variance = self.draw(f"{name}.running_var", len(x), mean=1)
        return self.affine(name, (x.T - mean) / np.sqrt(variance + 1e-5)).T

    def mlp(self, first, second, x, hidden):
        y = self.linear(first, x, hidden)
        return self.linear(second, y * scipy.stats.norm.cdf(y), x.shape[-1])


def windows(x, size, stride, padding=0):
    x = np.pad(x, ((0, 0), (padding, padding), (padding, padding)))
    return sliding_window_view(x, (size, size), (1, 2))[:, ::stride, ::stride]


def lenet(t, x, classes):
    for name, channels in (("conv1", 6), ("conv2", 16)):
        x = windows(t.conv(name, x, channels, 5, bias=True).clip(0), 2, 2).max((3, 4))
    x = t.linear("hidden1", x.transpose(1, 2, 0).ravel(), 120).clip(0)
    return t.linear("fc", t.linear("hidden2", x, 84).clip(0), classes)


def airbench(arrays, x, stride):
    """No PyTorch network is the same, so this reads our own arrays."""

    def normalised(at, x, epsilon):
        x = (x.T - arrays[f"{at}.mean"]) / np.sqrt(arrays[f"{at}.var"] + epsilon)
        return (x + arrays.get(f"{at}.bias", 0)).T

    def activation(x):
        return x * scipy.stats.norm.cdf(x) if stride == 1 else x.clip(0)

    patches = windows(x.astype(np.float64), 2, stride).transpose(3, 4, 0, 1, 2)
    x = scipy.fft.dctn(patches, axes=(0, 1, 2), norm="ortho").reshape(-1, *patches.shape[3:])
    x = normalised("whiten", x, 5e-3)
    x = activation(np.vstack([x, -x]))
    for at in sorted(path.removesuffix(".conv.kernel") for path in arrays if ".conv." in path):
        x = np.einsum("ijco,chwij->ohw", arrays[f"{at}.conv.kernel"], windows(x, 3, 1, 1))
        x = windows(x, 2, 2).max((3, 4)) if at.endswith(".0") else x
        x = activation(normalised(f"{at}.bn", x, 1e-5))
    return x.mean((1, 2)) / 2 @ arrays["fc.kernel"] + arrays["fc.bias"]


def resnet18(t, x, classes):
    x = t.batch_norm("bn1", t.conv("conv1", x, 64, 7, 2, 3)).clip(0)
    x = windows(x, 3, 2, 1).max((3, 4))
    for stage, width in enumerate((64, 128, 256, 512), 1):
        for at in (f"layer{stage}.0", f"layer{stage}.1"):
            stride = width // len(x)
            y = t.batch_norm(f"{at}.bn1", t.conv(f"{at}.conv1", x, width, 3, stride, 1)).clip(0)
            y = t.batch_norm(f"{at}.bn2", t.conv(f"{at}.conv2", y, width, 3, 1, 1))
            if stride == 2:
                x = t.batch_norm(f"{at}.downsample.1", t.conv(f"{at}.downsample.0", x, width, 1, 2))
            x = (x + y).clip(0)
    return t.linear("fc", x.mean((1, 2)), classes)


def cifar_resnet(t, x, depth):
    """With shortcuts that have no weights, saved from inside `DataParallel`."""
    x = t.batch_norm("module.bn1", t.conv("module.conv1", x, 16, 3, 1, 1)).clip(0)
    for stage, width in enumerate((16, 32, 64), 1):
        for at in (f"module.layer{stage}.{index}" for index in range(depth // 6)):
            stride = width // len(x)
            y = t.batch_norm(f"{at}.bn1", t.conv(f"{at}.conv1", x, width, 3, stride, 1)).clip(0)
            y = t.batch_norm(f"{at}.bn2", t.conv(f"{at}.conv2", y, width, 3, 1, 1))
            middle = slice(None) if stride == 1 else slice(width // 4, -width // 4)
            y[middle] += x[:, ::stride, ::stride]
            x = y.clip(0)
    return t.linear("module.linear", x.mean((1, 2)), 10)


def mixer(t, x, classes, width, depth, patch):
    x = t.conv("stem.proj", x, width, patch, patch, bias=True).reshape(width, -1).T
    for at in (f"blocks.{index}" for index in range(depth)):
        y = t.layer_norm(f"{at}.norm1", x).T
        x = x + t.mlp(f"{at}.mlp_tokens.fc1", f"{at}.mlp_tokens.fc2", y, width // 2).T
        y = t.layer_norm(f"{at}.norm2", x)
        x = x + t.mlp(f"{at}.mlp_channels.fc1", f"{at}.mlp_channels.fc2", y, 4 * width)
    return t.linear("head", t.layer_norm("norm", x).mean(0), classes)


def vit(t, x, config):
    width, patch, epsilon = (config[k] for k in ("hidden_size", "patch_size", "layer_norm_eps"))
    x = t.conv("vit.embeddings.patch_embeddings.projection", x, width, patch, patch, bias=True)
    x = np.vstack([t.draw("vit.embeddings.cls_token", 1, 1, width)[0], x.reshape(width, -1).T])
    x = x + t.draw("vit.embeddings.position_embeddings", 1, *x.shape)[0]
    for at in (f"vit.encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
        y = t.layer_norm(f"{at}.layernorm_before", x, epsilon)
        names = (f"{at}.attention.attention.{part}" for part in ("query", "key", "value"))
        parts = (np.hsplit(t.linear(n, y, width), config["num_attention_heads"]) for n in names)
        heads = [
            scipy.special.softmax(q @ k.T / np.sqrt(k.shape[1]), axis=1) @ v
            for q, k, v in zip(*parts, strict=True)
        ]
        x = x + t.linear(f"{at}.attention.output.dense", np.hstack(heads), width)
        y = t.layer_norm(f"{at}.layernorm_after", x, epsilon)
        hidden = config["intermediate_size"]
        x = x + t.mlp(f"{at}.intermediate.dense", f"{at}.output.dense", y, hidden)
    x = t.layer_norm("vit.layernorm", x, epsilon)
    return t.linear("classifier", x[0], len(config["id2label"]))


def segformer_tiny(t, x, classes):
    """With the decoder as published: upsample, concatenate, and only then fuse."""

    def tokens(maps):
        return maps.reshape(len(maps), -1).T

    def as_maps(tokens, like):
        return tokens.T.reshape(-1, *like.shape[1:])

    stages = zip((16, 32, 48, 64), (1, 2, 3, 4), (8, 4, 2, 1), (4, 2, 2, 2), strict=True)
    projected, norm = [], functools.partial(t.layer_norm, epsilon=1e-5)
    for stage, (width, heads, reduction, stride) in enumerate(stages):
        name = f"segformer.encoder.patch_embeddings.{stage}"
        x = t.conv(f"{name}.proj", x, width, 2 * stride - 1, stride, stride - 1, bias=True)
        y, name = norm(f"{name}.layer_norm", tokens(x)), f"segformer.encoder.block.{stage}.0"

        own = merged = norm(f"{name}.layer_norm_1", y)
        inner = f"{name}.attention.self"
        if reduction > 1:
            merged = t.conv(f"{inner}.sr", as_maps(own, x), width, reduction, reduction, bias=True)
            merged = norm(f"{inner}.layer_norm", tokens(merged))
        parts = {"query": own, "key": merged, "value": merged}.items()
        by_head = [np.split(t.linear(f"{inner}.{k}", v, width), heads, -1) for k, v in parts]
        mixed = [
            scipy.special.softmax(q @ k.T / np.sqrt(q.shape[-1]), -1) @ v
            for q, k, v in zip(*by_head, strict=True)
        ]
        y = y + t.linear(f"{name}.attention.output.dense", np.hstack(mixed), width)

        hidden = t.linear(f"{name}.mlp.dense1", norm(f"{name}.layer_norm_2", y), 4 * width)
        kernel = t.kernel(f"{name}.mlp.dwconv.dwconv", 4 * width, 1, 3, 3)[:, 0]
        hidden = tokens(np.einsum("chwij,cij->chw", windows(as_maps(hidden, x), 3, 1, 1), kernel))
        hidden += t.draw(f"{name}.mlp.dwconv.dwconv.bias", 4 * width)
        y = y + t.linear(f"{name}.mlp.dense2", hidden * scipy.stats.norm.cdf(hidden), width)

        y = norm(f"segformer.encoder.layer_norm.{stage}", y)
        x = as_maps(y, x)
        projected.append(as_maps(t.linear(f"decode_head.linear_c.{stage}.proj", y, 32), x))

    factors = [np.divide(projected[0].shape, maps.shape) for maps in projected]
    zoom = functools.partial(scipy.ndimage.zoom, order=1, mode="nearest", grid_mode=True)
    fused = t.conv(
        "decode_head.linear_fuse", np.vstack([*map(zoom, projected, factors)][::-1]), 32, 1
    )
    fused = np.maximum(t.batch_norm("decode_head.batch_norm", fused), 0)
    return t.conv("decode_head.classifier", fused, classes, 1, bias=True)
