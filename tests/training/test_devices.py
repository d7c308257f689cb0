import pytest
from hypothesis import given
from hypothesis import strategies as st

from uq_jax.errors import InputError
from uq_jax.training.devices import DeviceConfig, balanced_group_size, mesh_shape


@pytest.mark.parametrize(
    ("members", "batch_size", "want"),
    [(16, 128, (8, 1)), (4, 128, (4, 2)), (3, 128, (1, 8)), (3, 10, (4, 2)), (1, 7, (8, 1))],
)
def test_eight_devices_go_to_members_first(members, batch_size, want):
    assert mesh_shape(members, batch_size, 8) == want


@given(st.integers(1, 100), st.integers(1, 256), st.integers(1, 64))
def test_a_mesh_uses_every_device_and_divides_the_batch(members, batch_size, devices):
    rows, columns = mesh_shape(members, batch_size, devices)
    assert rows * columns == devices
    assert batch_size % columns == 0


@pytest.mark.parametrize(
    ("members", "most", "want"), [(16, 15, 8), (7, 3, 3), (3, 9, 3), (3, 0, 1)]
)
def test_groups_are_as_even_as_they_can_be(members, most, want):
    assert balanced_group_size(members, most) == want


@pytest.mark.parametrize(
    ("config", "field"),
    [
        (DeviceConfig(members="parallel"), "members"),
        (DeviceConfig(group_size=-1), "group_size"),
        (DeviceConfig(num_processes=2), "coordinator"),
        (DeviceConfig(num_processes=2, process_id=2), "process_id"),
    ],
)
def test_a_bad_setting_is_named(config, field):
    with pytest.raises(InputError, match=f"devices.{field}"):
        config.check()
