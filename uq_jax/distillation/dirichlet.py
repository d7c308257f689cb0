"""A student that predicts a Dirichlet distribution over an ensemble's probabilities.

Its logits `z` stand for the concentrations `exp(z) + 1`. The Dirichlet's mode is then `softmax(z)`,
so the student predicts like any classifier, and the level of `z` says how much the members agree.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.probabilities import ensemble_logits

# Members that agree more closely than this, in nats, differ by little more than rounding.
_LEAST_DIVERGENCE = 1e-6
# Above this concentration, a series takes the place of large terms that cancel in float32.
_LARGE = 10.0


@compiled
def distribution_loss(
    student: ArrayLike, teacher: ArrayLike, *, where: ArrayLike | None = None
) -> Array:
    """`KL(Dir(exp(student) + 1) ‖ Dir(β p + 1)) / β`, averaged over the batch.

    `p` is the members' mean probability. The precision `β = (C − 1) / (2 mean_m KL(p ‖ p_m))` is
    higher where they agree. The loss is 0 for the logits `log(β p)`.

    Args:
        student: Logits `[B, C]`.
        teacher: The logits `[M, B, C]` of two or more members.
        where: `[B]` bool. False leaves an example out.

    Returns:
        A scalar from 0.

    Example:
        >>> members = uq.from_probs(np.array([[[0.9, 0.1]], [[0.5, 0.5]]]))
        >>> round(float(uq.distillation.distribution_loss(np.zeros((1, 2)), members)), 3)
        0.081

    Reference:
        Malinin et al. (2020), arXiv:1905.00076, with the proxy target and the reverse divergence
        of Ryabinin et al. (2021), arXiv:2105.06987.
    """
    student, teacher = jnp.asarray(student, jnp.float32), jnp.asarray(teacher, jnp.float32)
    if student.ndim != 2 or teacher.shape[1:] != student.shape or len(teacher) < 2:
        raise InputError(
            f"The student's logits are {student.shape} and the teacher's {teacher.shape}. "
            "Give [B, C], and [M, B, C] for an ensemble of two or more teachers."
        )
    mean, precision = _proxy_target(jax.lax.stop_gradient(teacher))
    target = precision[:, None] * mean + 1
    log_beta_function = gammaln(target).sum(-1) - gammaln(target.sum(-1))

    log_alpha, log_total = _log_concentrations(student)
    expected_log_probs = _digamma(log_alpha) - _digamma(log_total)[:, None]
    entropy = _gamma_entropy(log_alpha).sum(-1) - _gamma_entropy(log_total)
    entropy -= (student.shape[-1] - 1) * _digamma(log_total)
    rows = (log_beta_function - entropy) / precision - (mean * expected_log_probs).sum(-1)
    return rows.mean() if where is None else rows.sum(where=where) / jnp.maximum(jnp.sum(where), 1)


@compiled
def dirichlet_mutual_information(logits: ArrayLike) -> Array:
    """How much the teachers would disagree, from one pass of a `distribution_loss` student.

    It is the mutual information between the label and probabilities from `Dir(exp(logits) + 1)`.

    Args:
        logits: `[..., C]`, just as the student gave them. Calibrating, mixing or normalising them
            loses their level, so export the student with `as_function(per_member=True)`.

    Returns:
        `[...]`, in nats. It is NaN if all the rows are normalised log-probabilities.

    Example:
        >>> logits = np.array([[1.0, 0.0], [5.0, 4.0]])  # The same prediction, twice.
        >>> [round(float(x), 3) for x in uq.distillation.dirichlet_mutual_information(logits)]
        [0.079, 0.002]

    Reference:
        Malinin and Gales (2018), arXiv:1802.10501.
    """
    logits = jnp.asarray(logits, jnp.float32)
    log_alpha, log_total = _log_concentrations(logits)
    gaps = _digamma_gap(log_alpha).sum(-1) - _digamma_gap(log_total)
    are_normalised = (jnp.abs(jax.nn.logsumexp(logits, axis=-1)) < 1e-5).all()
    return jnp.where(are_normalised, jnp.nan, gaps * jnp.exp(-log_total))


def _proxy_target(members: Array) -> tuple[Array, Array]:
    """The mean probabilities `[B, C]`, and the precision `[B]`."""
    log_mean = ensemble_logits(members)
    # A class that a member rules out would make the divergence infinite.
    log_probs = jnp.maximum(jax.nn.log_softmax(members), jnp.log(jnp.finfo(jnp.float32).tiny))
    mean = jnp.exp(log_mean)
    divergence = (mean * (log_mean - log_probs.mean(0))).sum(-1, where=mean > 0)
    return mean, (members.shape[-1] - 1) / (2 * jnp.maximum(divergence, _LEAST_DIVERGENCE))


def _log_concentrations(logits: Array) -> tuple[Array, Array]:
    """Of each class, and of their sum. The functions below take logs too, and never overflow."""
    log_alpha = jax.nn.softplus(logits)
    return log_alpha, jax.nn.logsumexp(log_alpha, axis=-1)


def _digamma_gap(log_a: Array) -> Array:
    """`a (ψ(a + 1) − log a)`, which rises from 0.42 at 1 to a half."""
    a, inverse = jnp.exp(jnp.minimum(log_a, math.log(_LARGE))), jnp.exp(-log_a)
    series = 1 / 2 - inverse / 12 + inverse**3 / 120
    return jnp.where(log_a < math.log(_LARGE), a * (digamma(a + 1) - log_a), series)


def _digamma(log_a: Array) -> Array:
    return log_a + (_digamma_gap(log_a) - 1) * jnp.exp(-log_a)


def _gamma_entropy(log_a: Array) -> Array:
    """That of the gamma distribution with the shape `a`."""
    a, inverse = jnp.exp(jnp.minimum(log_a, math.log(_LARGE))), jnp.exp(-log_a)
    series = (log_a + math.log(2 * math.pi) + 1) / 2 - inverse / 3 - inverse**2 / 12
    exact = a + gammaln(a) + (1 - a) * digamma(a)
    return jnp.where(log_a < math.log(_LARGE), exact, series - inverse**3 / 90)
