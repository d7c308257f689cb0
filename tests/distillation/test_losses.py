import jax
import numpy as np
import pytest
import scipy.special

from uq_jax import InputError
from uq_jax.distillation import attention_loss, hint_loss, response_loss


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def pooled(maps, height, width):
    """Adaptive average pooling, window by window."""

    def windows(before, after):
        return [slice(i * before // after, -(-(i + 1) * before // after)) for i in range(after)]

    rows, columns = windows(maps.shape[1], height), windows(maps.shape[2], width)
    means = [[maps[:, i, j].mean(axis=(1, 2), dtype=np.float64) for j in columns] for i in rows]
    return np.transpose(means, (2, 0, 1, 3))


@pytest.mark.parametrize("members", [(), (3,)])
@pytest.mark.parametrize("scale", [2, 200])  # At 200, the teacher's probabilities underflow.
def test_the_response_loss_is_the_scaled_divergence_from_the_mean_member(members, scale):
    student, teacher = 2 * normal(6, 5)[::-1], scale * normal(*members, 6, 5)
    target = scipy.special.softmax(teacher.astype(np.float64) / 4, -1).reshape(-1, 6, 5).mean(0)
    own = scipy.special.softmax(student.astype(np.float64) / 4, -1)

    loss, gradients = jax.value_and_grad(response_loss, (0, 1))(student, teacher, 4.0)

    assert loss == pytest.approx(16 * scipy.special.rel_entr(target, own).sum(1).mean(), rel=1e-5)
    np.testing.assert_allclose(gradients[0], 4 * (own - target) / 6, atol=1e-6)
    assert not gradients[1].any()


@pytest.mark.parametrize("teacher_size", [(5, 4), (10, 8), (7, 3)])
def test_feature_losses_match_their_definitions_across_shapes(teacher_size):
    student, teacher = normal(2, 5, 4, 3), normal(2, *teacher_size, 6)
    own, target = (pooled(maps, *np.minimum((5, 4), teacher_size)) for maps in (student, teacher))

    def attention(maps):
        energy = (maps**2).sum(-1).reshape(2, -1)
        return energy / np.linalg.norm(energy, axis=1, keepdims=True)

    want = ((attention(own) - attention(target)) ** 2).mean()
    assert attention_loss(student, teacher) == pytest.approx(want, rel=1e-4)
    want = ((own - target[..., :3]) ** 2).mean()
    assert hint_loss(student, teacher[..., :3]) == pytest.approx(want, rel=1e-4)


@pytest.mark.parametrize("loss", [attention_loss, hint_loss])
def test_a_dead_map_has_a_finite_gradient_and_the_teacher_gets_none(loss):
    to_student, to_teacher = jax.grad(loss, (0, 1))(np.zeros((2, 4, 4, 3)), normal(2, 4, 4, 3))

    assert np.isfinite(to_student).all()
    assert not to_teacher.any()


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(InputError, match="student's logits"):
        response_loss(normal(6, 5), normal(6, 10), 2)
    with pytest.raises(InputError, match="channels"):
        hint_loss(normal(2, 4, 4, 1), normal(2, 4, 4, 3))
    with pytest.raises(InputError, match="same examples"):
        attention_loss(normal(1, 4, 4, 3), normal(2, 4, 4, 3))
