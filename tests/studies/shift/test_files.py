import pytest

from uq_jax import InputError
from uq_jax.studies.shift.files import find_shifted_files


def find(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()
    return find_shifted_files(folder)


@pytest.mark.parametrize(
    ("name", "corruption", "severity"),
    [
        ("gaussian_noise_3.npy", "gaussian_noise", 3),
        ("Gaussian-Noise 3.CSV", "gaussian_noise", 3),
        ("fog/2.npz", "fog", 2),
        ("fog/severity_2.npy", "fog", 2),
        ("2/fog.npy", "fog", 2),
        ("severity_2/fog.npy", "fog", 2),
        ("fog_s5.npy", "fog", 5),
        ("glass5.npy", "glass", 5),
        ("severity_4.npy", "shift", 4),
        ("10.npy", "shift", 10),
    ],
)
def test_names_as_people_write_them(tmp_path, name, corruption, severity):
    files = find(tmp_path, "Clean.npy", name, "labels.npy", "notes.txt", ".DS_Store", "plots/a.png")

    assert files.corrupted == {(corruption, severity): (tmp_path / name, 0)}
    assert (files.clean.name, files.labels.name) == ("Clean.npy", "labels.npy")


def test_a_file_without_a_severity_holds_all_five(tmp_path):
    files = find(tmp_path, "severity_0.npy", "snow.npy", "ood.npy", "ood_cifar10.npy")

    assert files.corrupted == {("snow", s + 1): (tmp_path / "snow.npy", s) for s in range(5)}
    assert files.ood == {
        "data": tmp_path / "ood.npy",
        "cifar10": tmp_path / "ood_cifar10.npy",
    }
    assert files.clean.name == "severity_0.npy"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fog_1.npy"], "no clean predictions"),
        (["clean.npy", "0.npy"], "0.npy and clean.npy name the same set"),
        (["clean.npy", "fog.npy", "fog/3.npy"], "name the same set"),
        (["clean.npy", "mean_1.npy"], "Rename it"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        find(tmp_path, *names)
