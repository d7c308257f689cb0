"""Outcomes at a temperature that was fitted on other examples."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.calibrators.expansion import Expansion, minimise, other_sums_near
from uq_jax.calibrators.search import (
    ENOUGH_MISTAKES,
    differentiated_as,
    fit_beta,
    newton_step,
    with_gradient,
)
from uq_jax.metrics.outcomes import (
    OtherSums,
    Outcomes,
    Rows,
    other_sums,
    outcomes_at,
    row_outcomes,
    unless_spoiled,
)
from uq_jax.metrics.weights import restrict


class HeldOut(NamedTuple):
    outcomes: Outcomes  # [R, N]
    beta: Array  # [R, N] the inverse temperature that each example was scored at
    temperature: Array  # the mean over the fits
    converged: Array  # whether every fit had an optimum
    shortcut: Array  # the share of splits that the polynomial served
    next_start: Array  # where to start the search for similar logits


class Validation(NamedTuple):
    """One temperature, fitted on the examples that a mask or weights `[N]` keep."""

    is_validation: Array

    def __call__(self, rows: Rows, where: Array, start: Array, squares: bool) -> HeldOut:
        fit = fit_beta(rows, self.is_validation, start)
        outcomes = jax.tree.map(lambda values: values[None], row_outcomes(rows, fit.beta))
        beta = jnp.full((1, where.size), fit.beta)
        return HeldOut(outcomes, beta, 1 / fit.beta, fit.converged, jnp.float32(0), fit.beta)

    def fitted_on(self, where: Array) -> Array:
        """`[N]`: the examples of all `subsets`."""
        return self.is_validation

    def subsets(self, where: Array) -> Array:
        """`[1, 1, N]`: what to fit on."""
        return self.is_validation[None, None]

    def by_example(self, fits: Array) -> Array:
        """From a value for each of `subsets` to `[1, N]`."""
        return jnp.broadcast_to(fits, (1, self.is_validation.size))


class CrossValidation(NamedTuple):
    """For each split `[R, N]`, every example gets the temperature fitted on the other half.

    The halves' optima usually lie so close together that one expansion, near the optimum of all
    examples, serves them all. A split for which it does not is fitted and scored on its own.
    A row stays in one half, whatever its weight.
    """

    splits: Array

    def __call__(self, rows: Rows, where: Array, start: Array, squares: bool) -> HeldOut:
        halves, fixed = self.subsets(where), lax.stop_gradient(rows)
        # Most of the polynomial's trust region is left for the halves.
        whole = fit_beta(fixed, where, start, squares=squares, max_error=0.4)
        fits = _fits_near(self, fixed, whole.expansion, lax.stop_gradient(where))
        shortcut = 1 - fits.pending.mean()

        def refit(fits: _Fits) -> _Fits:
            split = jnp.argmax(fits.pending)
            own = lax.map(lambda half: fit_beta(fixed, half, whole.beta), halves[split])
            sums = other_sums(fixed, _from_other_half(own.beta, self.splits[split]))
            exact = _Fits(jnp.array(False), own.beta, jnp.zeros_like(own.beta), own.converged, sums)
            return jax.tree.map(lambda old, new: old.at[split].set(new), fits, exact)

        # Unlike a `cond`, a loop that has nothing to do costs nothing under `vmap` either.
        fits = lax.while_loop(lambda fits: fits.pending.any(), refit, fits)
        betas = jnp.vectorize(
            lambda beta, converged, half: with_gradient(beta, converged, rows, half),
            signature="(),(),(n)->()",
        )(unless_spoiled(fits.betas, rows.label_gap, where), fits.converged, halves)
        beta = _from_other_half(betas, self.splits)
        outcomes = outcomes_at(rows, beta, _sums_with_gradient(fits.sums, rows, beta))
        temperature = (1 / betas).mean()
        return HeldOut(outcomes, beta, temperature, fits.converged.all(), shortcut, whole.beta)

    def fitted_on(self, where: Array) -> Array:
        """`[N]`: the examples of all `subsets`."""
        return where

    def subsets(self, where: Array) -> Array:
        """`[R, 2, N]`: what to fit on."""
        return restrict(where, jnp.stack([self.splits, ~self.splits], axis=1))

    def by_example(self, fits: Array) -> Array:
        """From a value for each of `subsets` to `[R, N]`."""
        return _from_other_half(fits, self.splits)


Protocol = CrossValidation | Validation


class Task(NamedTuple):
    """What all members, and all models of a comparison, share. Masks `[N]` may be weights."""

    labels: Array
    where: Array  # the labelled examples to score
    fitted: Array  # those that cross-validation fits on, of which `where` may be a subgroup
    ood: Array  # the unlabelled ones from outside the domain
    protocol: Protocol


class _Fits(NamedTuple):
    pending: Array  # [R]
    betas: Array  # [R, 2]
    log_steps: Array  # [R, 2] from the expansion towards each optimum
    converged: Array  # [R, 2]
    sums: OtherSums  # [R, N]


def held_out_near(task: Task, rows: Rows, expansion: Expansion) -> HeldOut:
    """From one expansion alone, without the logits. The outcomes hold only if `shortcut` is 1."""
    fits = _fits_near(task.protocol, rows, expansion, task.fitted)
    betas = unless_spoiled(fits.betas, rows.label_gap, task.protocol.fitted_on(task.fitted))
    beta = task.protocol.by_example(betas)
    shortcut = 1 - fits.pending.mean()
    next_start = newton_step(expansion.beta, fits.log_steps.mean())
    outcomes = outcomes_at(rows, beta, fits.sums)
    return HeldOut(outcomes, beta, (1 / betas).mean(), fits.converged.all(), shortcut, next_start)


def _fits_near(protocol: Protocol, rows: Rows, expansion: Expansion, where: Array) -> _Fits:
    subsets = protocol.subsets(where)
    optima = minimise(expansion, rows, subsets)
    # A fit with few mistakes may be regularised, which only the search does.
    trusted = (optima.error_bound < 1) & (optima.mistakes >= ENOUGH_MISTAKES)
    return _Fits(
        pending=~trusted.all(axis=1),
        betas=expansion.beta * (1 + optima.step),
        log_steps=optima.log_step,
        converged=trusted,
        sums=other_sums_near(expansion, protocol.by_example(optima.step)),
    )


def _from_other_half(values: Array, splits: Array) -> Array:
    return jnp.where(splits, values[..., 1:], values[..., :1])


@differentiated_as
def _sums_with_gradient(_: OtherSums, rows: Rows, beta: Array) -> OtherSums:
    return lax.map(lambda beta: other_sums(rows, beta), beta)
