"""Small data sets for the tests of loading."""

import io

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image


def random_images(sizes):
    return {
        split: np.random.default_rng(size).integers(256, size=(size, 6, 5, 3), dtype=np.uint8)
        for split, size in sizes.items()
    }


def inputs(split):
    return next(split.batches([np.arange(len(split))]))


class PngBuilder(tfds.core.GeneratorBasedBuilder):
    """A subclass has `IMAGES` by split, `CLASSES`, an `ID` feature, and `label_and_id`."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(encoding_format="png"),
            "label": tfds.features.ClassLabel(names=self.CLASSES),
            self.ID: tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {split: self._generate_examples(split) for split in self.IMAGES}

    def _generate_examples(self, split):
        for i, image in enumerate(self.IMAGES[split]):
            Image.fromarray(image).save(png := io.BytesIO(), "png")
            label, name = self.label_and_id(split, i)
            yield i, {"image": png.getvalue(), "label": label, self.ID: name}
