"""Prints each device's work in a ResNet-8's training and prediction, over its fair share."""

import functools
import json

import jax
import numpy as np

import uq_jax as uq
from tests.training import toy
from uq_jax.training import Recipe, Trainer
from uq_jax.training.network import Network, random_weights
from uq_jax.training.step import GroupStep, initial_state, member_step

KEY = jax.random.key(0)


def main():
    images, labels = np.zeros((128, 32, 32, 3), np.uint8), np.arange(128) % 10
    data = uq.data.from_arrays(
        (images, labels), validation=(images, labels), augment=uq.data.PadCropFlip()
    )
    config = uq.models.ModelConfig("resnet8")
    trainer = Trainer(functools.partial(uq.models.build, config, (32, 32, 3), 10), data)
    plan, network = trainer.ordinary_plan(), trainer.network
    like = jax.eval_shape(functools.partial(initial_state, plan), network.shapes)
    alone = jax.jit(functools.partial(member_step, network, data, plan))
    whole = alone.lower(like, np.zeros(2, np.uint32), images, labels, 0).compile().cost_analysis()

    def share(members):
        step = GroupStep(network, data, plan, like, members).compiled
        return step.cost_analysis()["flops"] / (members * whole["flops"] / jax.device_count())

    alone = jax.jit(lambda weights, raw: network.logits(weights, data.preprocess(raw), KEY))
    of_one = alone.lower(network.shapes, images).compile().cost_analysis()

    def predicting_share(members):
        layout, predict = trainer._predictor._jit(Network.logits, 0, members)
        own = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((layout.size, *leaf.shape), leaf.dtype),
            (network.shapes, np.zeros(2, np.uint32)),
        )
        cost = predict.lower({}, *own, images, np.int32(0)).compile().cost_analysis()
        return cost["flops"] / (members * of_one["flops"] / jax.device_count())

    def check_predictions(members, batch_size):
        few = Trainer(toy.CNN, toy.images(), Recipe(batch_size=batch_size))
        keys = jax.random.split(KEY, members)
        each = [random_weights(few.network, key) for key in keys]
        predict = functools.partial(few.predict, Network.logits, split=few.data.test)
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
        want = [predict(x, key=key, augmentations=1) for x, key in zip(each, keys, strict=True)]
        toy.assert_same(predict(stacked, key=keys, augmentations=1), np.stack(want, 1), 1e-5)

    # The second fills its member axis with a copy.
    check_predictions(4, 16)
    check_predictions(3, 10)
    shares = {f"training {members}": share(members) for members in (3, 4, 8, 16)}
    print(json.dumps(shares | {f"predicting {m}": predicting_share(m) for m in (3, 4, 8)}))


if __name__ == "__main__":
    main()
