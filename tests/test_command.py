"""The flags that come from a config, and what the command does for its process."""

import dataclasses
import os
import platform
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Literal

import pytest
from absl import flags

from uq_jax import config_flags
from uq_jax.settings import with_field
from uq_jax.store.atomic import write_text


@dataclasses.dataclass(frozen=True)
class Inner:
    """A section.

    Attributes:
        rate: How fast
            it learns.
    """

    rate: float = 0.1
    names: "tuple[str | OnlyForTypeCheckers, ...]" = ()  # noqa: F821


@dataclasses.dataclass
class Outer:
    inner: Inner = dataclasses.field(default_factory=Inner)
    paths: Sequence[str] = ()
    kind: Literal["a", "b"] = "a"
    size: int | None = dataclasses.field(default=None, metadata={"alias": "n"})
    loss: Callable[[float], float] | None = None


def parsed(*arguments):
    config, values = Outer(), flags.FlagValues()
    settings = {each.path[-1]: each for each in config_flags.config_settings(config)}
    for name, setting in settings.items():
        config_flags.define_flag(name, setting, values)
    values(["command", *arguments])
    for name, setting in settings.items():
        if values[name].present:
            config = with_field(config, setting.path, values[name].value)
    return config, values


def test_each_field_that_text_can_give_is_a_flag():
    config, values = parsed("--rate=2", "--paths=a,b", "--paths=c", "--kind=b", "--n=3")

    assert config == Outer(Inner(2.0), ["a,b", "c"], "b", 3)
    assert values["rate"].help == "How fast it learns." and "loss" not in values


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("cat, dog", ("cat", "dog")),
        ("('cat', 'dog')", ("cat", "dog")),
        ("cat (small),dog (large)", ("cat (small)", "dog (large)")),
        ('"tench, Tinca tinca",jack-o\'-lantern', ("tench, Tinca tinca", "jack-o'-lantern")),
        ("", ()),
    ],
)
def test_a_list_keeps_the_users_text(text, names):
    assert parsed(f"--names={text}")[0].inner.names == names


def test_writers_of_one_path_do_not_collide(tmp_path):
    texts = [str(writer) * 10_000 for writer in range(8)]

    with futures.ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda text: write_text(tmp_path / "file", text), texts * 5))

    assert [path.read_text() in texts for path in tmp_path.iterdir()] == [True]


@pytest.mark.slow
def test_ctrl_c_ends_a_command_that_never_returns_to_python():
    code = """
import hashlib, signal
from uq_jax import process
# A shell starts its background jobs with Ctrl-C ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
with process.as_command():
    print(flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen([sys.executable, "-c", code], **pipes) as command:
        try:
            command.stdout.readline()
            with pytest.raises(subprocess.TimeoutExpired):
                command.wait(0.5)
            command.send_signal(signal.SIGINT)
            assert command.wait(60) == 130
            assert command.stderr.read().count("stopped") == 1
        finally:
            command.kill()


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["the end of a program", "its time of use"])
def test_an_interrupted_write_does_not_spoil_the_compilation_cache(tmp_path, lost):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def compile_in_turn(*sizes):
        code = f"""
from uq_jax import process
with process.as_command():
    import jax, numpy
    for size in {sizes}:
        jax.jit(jax.numpy.sin)(numpy.ones(size))
"""
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=environment, check=True, capture_output=True).stderr

    compile_in_turn(1)
    (program,), (used,) = tmp_path.glob("*/*-cache"), tmp_path.glob("*/*-atime")
    used.unlink()
    if lost == "the end of a program":
        program.write_bytes(program.read_bytes()[:20])
        assert not compile_in_turn(1)
    else:
        assert not compile_in_turn(2, 1)

    assert program.stat().st_size > 20 and used.exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc returns it at once")
def test_a_training_command_reuses_the_memory_that_a_step_frees():
    def page_faults(trains):
        code = f"""
import resource, threading
from uq_jax import process
def faults(): return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
def step(): bytearray(b"1") * 2**26
with process.as_command(trains={trains}):
    for _ in range(2):
        before, thread = faults(), threading.Thread(target=step)
        thread.start(), thread.join()
print(faults() - before)
"""
        plain = {key: value for key, value in os.environ.items() if "MALLOC" not in key}
        return int(subprocess.check_output([sys.executable, "-c", code], env=plain))

    assert page_faults(trains=True) < page_faults(trains=False) / 4
