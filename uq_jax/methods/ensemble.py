"""A trained ensemble, and how its members predict."""

import copy
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from uq_jax.data import Dataset, Split
from uq_jax.data.arrays import as_labels, is_pixels
from uq_jax.data.dataset import ArraySplit, Augment, Inputs, Preprocess, describe_shapes
from uq_jax.data.inputs import as_arrays, is_pytree, narrowed
from uq_jax.data.overlap import require_own_validation
from uq_jax.data.policy import Policy
from uq_jax.data.transforms import unchanged
from uq_jax.errors import InputError, require_counts
from uq_jax.methods import deployment
from uq_jax.methods.method import Members, Method
from uq_jax.methods.policy_search import checked_pool, search_policy
from uq_jax.methods.soup import check_ingredients, greedy_soup
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.training import Cost, DeviceConfig, Recipe, Trainer
from uq_jax.training.checks import check_behaviour, logits_shape
from uq_jax.training.devices import balanced_group_size
from uq_jax.training.network import MakeModel, Network
from uq_jax.training.prediction import Views, batch_logits
from uq_jax.training.randomness import as_key
from uq_jax.training.weights import Arrays

_PREDICTED_AT_ONCE = 8


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """A trained ensemble. Its members are drawn one at a time, the same ones at every call.

    Attributes:
        num_members: Its size, M.
    """

    num_members: int
    _trainer: Trainer
    _members: Members
    _repeat: int = 0

    @classmethod
    def from_weights(
        cls,
        make_model: MakeModel,
        trained: Sequence[Any],
        inputs: Inputs,
        *,
        preprocess: Preprocess | None = None,
        augment: Augment | None = None,
        batch_size: int = 128,
        seed: int = 0,
    ) -> Self:
        """An ensemble of networks that you have already trained.

        Args:
            make_model: Their architecture, as `train_ensemble` takes it.
            trained: For each an NNX module or state, Linen's variables, a pair `(params, state)`
                or `Weights`.
            inputs: Any raw batch, for its shapes.
            preprocess: Maps a raw batch to what the networks take. None changes nothing.
            augment: `augment(key, raw) -> raw`, for `predict(tta=)`.
            batch_size: How many examples are predicted at once.
            seed: Of the augmentation.

        Returns:
            The ensemble, with a copy of their weights. Its cost is 0.

        Example:
            >>> from flax import nnx
            >>> make_model = lambda rngs: nnx.Linear(4, 2, rngs=rngs)
            >>> trained, inputs = [make_model(nnx.Rngs(i)) for i in range(3)], np.ones((5, 4))
            >>> uq.methods.Ensemble.from_weights(make_model, trained, inputs).num_members
            3
        """
        require_counts(batch_size=batch_size)
        inputs = as_arrays("The", inputs, is_tree=is_pytree(inputs))
        if any(np.ndim(leaf) == 0 or np.size(leaf) == 0 for leaf in jax.tree.leaves(inputs)):
            raise InputError(f"inputs have shape {describe_shapes(inputs)}. Give a batch [N, ...].")
        # A trainer predicts in batches no larger than its training set.
        rows = np.arange(batch_size) % len(jax.tree.leaves(inputs)[0])
        batch = jax.tree.map(lambda x: narrowed("The", x[rows], keep_integers=True), inputs)
        split = ArraySplit(batch, np.zeros(batch_size, np.int32))
        data = Dataset("arrays", split, split, split, (), preprocess or unchanged, augment)
        recipe = Recipe(batch_size=batch_size)
        trainer = Trainer(make_model, data, recipe, seed=seed, trained=trained)
        check_behaviour(trainer, label_shape=logits_shape(trainer)[1:-1])
        return cls(len(trained), trainer, Members.from_runs(trainer.trained))

    @staticmethod
    def load(
        workdir: str | os.PathLike[str],
        method: str | Method = "deep_ensemble",
        *,
        make_model: MakeModel | None = None,
        data: Dataset | tuple[Any, Any] | None = None,
        num_members: int | None = None,
        repeat: int = 0,
        devices: DeviceConfig | None = None,
    ) -> "Ensemble":
        """The members of a finished run. Nothing is trained or written.

        Args:
            workdir: A work directory of `compare` or `train_ensemble`.
            method: Its name there, or the object if the method is your own.
            make_model: The network, if it is your own.
            data: The data, if it is your own. Its preprocessing and augmentation are used, and
                some methods draw members with the training set.
            num_members: The default is as many as the run had.
            repeat: Which of the method's independent runs, from 0.
            devices: How predictions are spread over devices.

        Returns:
            The ensemble, which predicts the logits that the run stored.
        """
        from uq_jax.methods.loading import load_ensemble  # It needs this class.

        return load_ensemble(workdir, method, make_model, data, num_members, repeat, devices)

    def predict(self, inputs: Any, *, tta: int = 0) -> np.ndarray:
        """Each member's logits, which `ensemble_logits` mixes.

        Args:
            inputs: `[N, ...]` or a pytree of such arrays, raw like the training inputs.
            tta: How many random augmentations of each input each member averages over.

        Returns:
            Float32 `[M, N, C]`, or `[M, N, ..., C]` for tokens or pixels.
        """
        split = self._as_split(inputs)
        self._check_tta(tta)
        return self._logits(split, tta)

    def with_learned_tta(
        self,
        validation: tuple[Any, Any] | None = None,
        *,
        pool: Mapping[str, Augment] | None = None,
        size: int = 8,
    ) -> Self:
        """Learns which views of an input to average over, by greedy search on validation CLL.

        The search starts from the unchanged input, and keeps more views only if they clearly help.

        Args:
            validation: Raw inputs and their labels. The default is the data's validation set.
            pool: The other views to try, by name, each `view(key, raw) -> raw`. The default is
                mirrors and small shifts of images, and three draws of the training augmentation.
            size: The most views to choose, counting repeats.

        Returns:
            The same members, which `predict` and `as_function` now run under their `policy`.

        Reference:
            Molchanov et al. (2020), arXiv:2002.09103.
        """
        split = self._validation(validation)
        pool = checked_pool(pool, split, self.data.augment)

        def under(policy: Policy) -> Self:
            members = dataclasses.replace(self._members, policy=policy)
            return dataclasses.replace(self, _members=members)

        return under(search_policy(lambda x: under(x)._logits(split), split.labels, pool, size))

    def soup(self, validation: tuple[Any, Any] | None = None) -> Self:
        """Averages the weights of members that started from one network, chosen greedily.

        Batch norm's statistics are recomputed on the training set or, for an ensemble
        `from_weights`, on the validation inputs.

        Args:
            validation: Raw inputs and their labels. The default is the data's validation set.

        Returns:
            An ensemble of one network, with no policy. It costs all the members' training.

        Reference:
            Wortsman et al. (2022), arXiv:2203.05482.
        """
        if plain_network(self) is None:
            raise InputError("These members are no plain networks, so they make no soup. Try fge.")
        split, trainer = self._validation(validation), copy.copy(self._trainer)
        if not self._has_labels:
            trainer.data = dataclasses.replace(self.data, train=split)
        ingredients = [self.weights(i) for i in range(self.num_members)]
        check_ingredients(trainer, ingredients)
        weights = greedy_soup(trainer, ingredients, split)
        members = Members(lambda index, key: weights, lambda count: self.cost())
        return dataclasses.replace(self, num_members=1, _members=members)

    def as_function(
        self,
        calibrator: Callable[[jax.Array], jax.Array] | None = None,
        *,
        tta: int = 0,
        per_member: bool = False,
    ) -> tuple[deployment.Predict, Arrays]:
        """The ensemble as a pure function, for `jit`, `vmap`, `grad` and `jax.export`.

        Random draws, such as dropout's masks, are fixed: they are those of `predict`'s first batch.

        Args:
            calibrator: Applied to the mixture's logits, on which it must have been fitted.
            tta: As in `predict`.
            per_member: Whether to return each member's logits `[M, B, ..., C]`, unmixed.

        Returns:
            `predict(params, inputs)`, which maps a raw batch to the logits `[B, ..., C]` of the
            members' mean probability, and `params`, a flat dictionary of float arrays.

        Example:
            >>> from flax import nnx
            >>> make_model, inputs = lambda rngs: nnx.Linear(4, 2, rngs=rngs), np.ones((5, 4))
            >>> trained = [make_model(nnx.Rngs(i)) for i in range(3)]
            >>> ensemble = uq.methods.Ensemble.from_weights(make_model, trained, inputs)
            >>> predict, params = ensemble.as_function()
            >>> jax.jit(predict)(params, inputs).shape
            (5, 2)
        """
        self._check_tta(tta)
        if per_member and calibrator is not None:
            raise InputError("A calibrator is for the mixture. Leave out per_member, or it.")
        network, data, forward = self._trainer.network, self._trainer.data, self._members.forward

        def logits_of_member(member: Arrays, raw: Inputs) -> jax.Array:
            key, frozen = jax.random.fold_in(as_key(member["key"]), 0), member["frozen"]
            logits_of = functools.partial(forward, network.holding(frozen), member["weights"])
            return batch_logits(logits_of, data, raw, key, self._views(tta))

        members = [
            {"weights": self.weights(i), "key": jax.random.key_data(self._predict_key(i))}
            | {"frozen": network.frozen}
            for i in range(self.num_members)
        ]
        finish = Partial(unchanged) if per_member else Partial(_mixture, calibrator)
        vectorised = self._trainer.devices.vectorised
        return deployment.as_function(logits_of_member, members, finish, vectorised=vectorised)

    def cost(self, size: int | None = None) -> Cost:
        """What it took to train the first members.

        Args:
            size: How many. The default is all.

        Returns:
            The epochs and seconds, with those of any network that the members start from.
        """
        if size and not 0 < size <= self.num_members:
            raise InputError(f"size={size} cannot be used. Give 1 to {self.num_members}.")
        return self._members.cost(size or self.num_members)

    def weights(self, index: int) -> Any:
        """Draws one member.

        Args:
            index: The member, from 0.

        Returns:
            Its `Weights`, or whatever else its method's `draw` gives.
        """
        return self._members.draw(index, self._trainer.key("draw", self._repeat, index))

    @property
    def data(self) -> Dataset:
        """What the members were trained on, with its preprocessing."""
        return self._trainer.data

    @property
    def policy(self) -> Policy | None:
        """What `with_learned_tta` found. Its `weights` give each view's share, by name."""
        return self._members.policy

    @property
    def _has_labels(self) -> bool:
        """An ensemble `from_weights` has only a batch of inputs."""
        return bool(self.data.class_names)

    def _views(self, tta: int) -> Views:
        return self.policy or int(tta)

    def _logits(self, split: Split, tta: int = 0) -> np.ndarray:
        if (shared := shared_logits(self, split, tta)) is not None:
            return shared
        groups = (
            group_logits(self, {i: self.weights(i) for i in group}, split, tta)
            for group in prediction_groups(self)
        )
        return np.stack([logits for group in groups for logits in group])

    def _validation(self, given: tuple[Any, Any] | None) -> Split:
        if given is None and self._has_labels:
            split = self.data.validation
        elif isinstance(given, tuple | list) and len(given) == 2:
            labels = as_labels("validation", np.asarray(given[1]), None)
            inputs = self._as_split(given[0])
            needed = (len(inputs), *logits_shape(self._trainer)[1:-1])
            if labels.shape != needed:
                raise InputError(f"validation labels have shape {labels.shape}. Give {needed}.")
            split = dataclasses.replace(inputs, labels=labels)
        else:
            raise InputError("Examples to choose on are needed. Give validation=(inputs, labels).")
        if self._has_labels:
            require_own_validation(dataclasses.replace(self.data, validation=split))
        return split

    def _predict_key(self, index: int) -> jax.Array:
        return self._trainer.key("predict", self._repeat, index)

    def _check_tta(self, tta: int) -> None:
        if tta:
            require_counts(tta=tta)
            if self.policy:
                raise InputError("This ensemble predicts with its learned policy. Leave out tta.")
            if self._trainer.data.augment is None:
                raise InputError(
                    "tta needs an augmentation. Give the data one: from_arrays(augment=)."
                )

    def _as_split(self, inputs: Any) -> ArraySplit:
        return as_split(inputs, self._trainer.data.train)


def as_split(inputs: Any, train: Split) -> ArraySplit:
    """A user's raw inputs, which must be like those of the training set."""
    like = next(train.batches([np.arange(1)]))
    inputs = as_arrays("The", inputs, is_tree=is_pytree(like))
    first = jax.tree.leaves(inputs)[0]
    if ArraySplit(inputs, first).input_shape != train.input_shape or first.size == 0:
        shapes = jax.tree.map(lambda x: ["N", *x.shape[1:]], like)
        raise InputError(
            f"inputs have shape {describe_shapes(inputs)}. Give at least one example of the "
            f"training shape: {shapes}.".replace("'N'", "N")
        )
    if is_pixels(inputs) != is_pixels(like):
        raise InputError(
            f"inputs are {inputs.dtype}, but the training images were {like.dtype}, and only "
            "uint8 is rescaled. Give them the same dtype and scale."
        )
    return ArraySplit(inputs, np.zeros(len(first), np.int32))


def member_logits(
    ensemble: Ensemble, index: int, weights: Any, split: Split, tta: int = 0
) -> np.ndarray:
    """The logits `[N, ..., C]` of one member, whose `weights` are already drawn."""
    forward, key = ensemble._members.forward, ensemble._predict_key(index)
    return ensemble._trainer.predict(forward, weights, split, key, ensemble._views(tta))


def shared_logits(ensemble: Ensemble, split: Split, tta: int = 0) -> np.ndarray | None:
    """All members' logits `[M, N, ..., C]` from one pass, or None if one does not give them."""
    if (shared_pass := ensemble._members.shared_pass) is None or ensemble._views(tta):
        return None
    logits = ensemble._trainer.predict(*shared_pass, split, ensemble._predict_key(0))
    return np.ascontiguousarray(logits.swapaxes(0, 1))


def prefix_seconds(ensemble: Ensemble, split: Split, tta: int = 0) -> float:
    """Computes any frozen prefix that the members share, and gives the time that this takes."""
    features = ensemble._trainer.features(ensemble._members.forward, split)
    return features.seconds if features and not ensemble._views(tta) else 0.0


def plain_network(ensemble: Ensemble) -> Network | None:
    """The architecture, if each member is just that with its own weights."""
    return ensemble._trainer.network if ensemble._members.forward is Network.logits else None


def prediction_groups(ensemble: Ensemble) -> list[range]:
    """The members that predict at once."""
    devices, count = ensemble._trainer.devices, ensemble.num_members
    most = (devices.group_size or _PREDICTED_AT_ONCE) if devices.vectorised else 1
    size = balanced_group_size(count, most)
    return [range(first, min(first + size, count)) for first in range(0, count, size)]


def group_logits(
    ensemble: Ensemble, drawn: Mapping[int, Any], split: Split, tta: int
) -> list[np.ndarray]:
    """`member_logits` of each member that is `drawn`, under one `vmap` if they are alike."""
    first, *others = (jax.tree.map(np.shape, weights) for weights in drawn.values())
    if not others or any(shapes != first for shapes in others):
        return [member_logits(ensemble, *member, split, tta) for member in drawn.items()]
    weights = jax.tree.map(lambda *leaves: np.stack(leaves), *drawn.values())
    keys = jnp.stack([ensemble._predict_key(index) for index in drawn])
    forward, views = ensemble._members.forward, ensemble._views(tta)
    logits = ensemble._trainer.predict(forward, weights, split, keys, views)
    return list(np.ascontiguousarray(logits.swapaxes(0, 1)))


def _mixture(calibrator: Callable[[jax.Array], jax.Array] | None, logits: jax.Array) -> jax.Array:
    return (calibrator or unchanged)(ensemble_logits(logits))
