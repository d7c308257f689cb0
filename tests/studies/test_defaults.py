"""What makes the small default runs converge is not done to a user's own data."""

import pytest

import uq_jax as uq
from uq_jax.store.workdir import resumed
from uq_jax.studies import segment, shift
from uq_jax.studies.segment import config as segment_config
from uq_jax.studies.shift import config as shift_config


@pytest.mark.parametrize("name", [uq.data.DataConfig().name, "cifar100"])
def test_shift_cuts_and_leaves_unaugmented_only_the_embedded_sample(tmp_path, name):
    config = shift.Config()
    config.data.name = name

    data = resumed(
        config, tmp_path, "shift", lambda x: shift_config.suitable_defaults(x, None)
    ).data

    want = ("train", True, True) if name == "cifar100" else ("train[:1024]", False, False)
    assert (data.train_split, data.flip, data.padding > 0) == want


@pytest.mark.parametrize("folder", ["", "scenes"])
def test_segment_augments_a_users_scenes(tmp_path, folder):
    config = segment.Config(segment.SceneConfig(folder))

    augment = resumed(config, tmp_path, "segment", segment_config.suitable_defaults).augment

    assert (augment == segment.Augmentation()) == bool(folder)
