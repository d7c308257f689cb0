"""Where members and their batches go: a member × data mesh over all devices of all hosts."""

import dataclasses
import functools
import math
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from uq_jax.errors import InputError


@dataclasses.dataclass
class DeviceConfig:
    """How work is spread over devices. Results depend on it only through rounding.

    Attributes:
        members: "vectorised" trains members together, "sequential" one after another, and "auto"
            is sequential on a single CPU device and vectorised anywhere else.
        group_size: The most members to vectorise at once. 0 takes as many as fit in memory.
        coordinator: `host:port` of process 0 for a run on several hosts, or "auto" on a cluster
            that JAX can detect.
        num_processes: How many processes join the coordinator.
        process_id: Which of them this is.
    """

    members: str = "auto"
    group_size: int = 0
    coordinator: str = ""
    num_processes: int = 1
    process_id: int = 0

    def check(self) -> None:
        """Refuses a setting that cannot be used."""
        if self.members not in ("auto", "vectorised", "sequential"):
            raise InputError(
                f"devices.members={self.members!r} is unknown. Use auto, vectorised or sequential."
            )
        if self.group_size < 0:
            raise InputError(f"devices.group_size={self.group_size} is negative. Give 0 or more.")
        if not 0 <= self.process_id < self.num_processes:
            raise InputError(
                f"devices.process_id={self.process_id} is not among "
                f"devices.num_processes={self.num_processes}. Number the processes from 0."
            )
        if self.coordinator == "auto" and self.num_processes > 1:
            raise InputError(
                "devices.coordinator=auto finds the processes by itself. Leave out "
                "devices.num_processes and devices.process_id, or give process 0's host:port."
            )
        if self.num_processes > 1 and not self.coordinator:
            raise InputError("Several processes need devices.coordinator, process 0's host:port.")

    def join_hosts(self) -> None:
        """Connects to the other processes, if any. It must come before any computation."""
        self.check()
        if not self.coordinator or jax.distributed.is_initialized():
            return
        if self.coordinator == "auto":
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(
                coordinator_address=self.coordinator,
                coordinator_bind_address=self.coordinator,
                num_processes=self.num_processes,
                process_id=self.process_id,
                cluster_detection_method="deactivate",
            )

    @property
    def vectorised(self) -> bool:
        """Whether members train together, on these devices."""
        if self.members == "auto":
            # A CPU runs the grouped convolutions that vmap makes several times slower.
            return jax.default_backend() != "cpu" or jax.device_count() > 1
        return self.members == "vectorised"


def describe_devices() -> str:
    """Such as "1 × cpu", or "16 × NVIDIA H100 in 2 processes"."""
    processes = f" in {jax.process_count()} processes" if jax.process_count() > 1 else ""
    return f"{jax.device_count()} × {jax.devices()[0].device_kind}{processes}"


def compiler_options() -> dict[str, str]:
    """Leaves a CPU's convolutions to Eigen: YNNPACK's are slower, above all their gradients."""
    if jax.default_backend() != "cpu":
        return {}
    kinds = "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    return {"xla_cpu_experimental_ynn_fusion_type": kinds}


def jit_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit` for a function that runs so seldom that optimising it would not pay.

    The result cannot be called inside another trace.
    """
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def mesh_shape(members: int, batch_size: int, devices: int) -> tuple[int, int]:
    """Shares the devices among members as far as that is even, and the rest within each batch.

    Where the batch would not divide, more go to the member axis, which is then padded.
    """
    even = math.gcd(members, devices)
    rows = next(
        rows
        for rows in range(even, devices + 1, even)
        if devices % rows == 0 and batch_size % (devices // rows) == 0
    )
    return rows, devices // rows


def balanced_group_size(members: int, most: int) -> int:
    """The size that needs the fewest groups, and then the least padding."""
    return math.ceil(members / math.ceil(members / max(most, 1)))


class DeviceLayout:
    """The shardings for one group of members.

    Attributes:
        size: The length of the member axis, with its padding.
        on_each_device: How many of those members a device holds.
        splits_batches: Whether several devices share a member's batch.
    """

    def __init__(self, members: int, batch_size: int) -> None:
        rows, columns = mesh_shape(members, batch_size, jax.device_count())
        mesh = Mesh(np.reshape(np.array(jax.devices()), (rows, columns)), ("member", "data"))
        self.size = math.ceil(members / rows) * rows
        self.on_each_device, self.splits_batches = self.size // rows, columns > 1
        self.replicated = NamedSharding(mesh, PartitionSpec())
        self.by_member = NamedSharding(mesh, PartitionSpec("member"))
        self.by_example = NamedSharding(mesh, PartitionSpec("data"))
        self.by_both = NamedSharding(mesh, PartitionSpec("member", "data"))

    def over_members(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Maps `function(shared, *own)` over the leading axis of `own`, each device its part."""

        def on_one_device(shared: Any, *own: Any) -> Any:
            of_member = functools.partial(function, shared)
            return map_members(of_member, self.on_each_device, self.splits_batches)(*own)

        if self.on_each_device == self.size:
            return on_one_device

        def on_all_devices(shared: Any, *own: Any) -> Any:
            # XLA would not split the grouped convolution that vmap makes of all members. The data
            # axis stays with the compiler, so that batch norm and the loss see a whole batch.
            by_member = PartitionSpec("member")
            return jax.shard_map(
                on_one_device,
                mesh=self.by_member.mesh,
                in_specs=(PartitionSpec(), *[by_member] * len(own)),
                out_specs=by_member,
                axis_names={"member"},
                check_vma=False,
            )(shared, *own)

        return on_all_devices


def map_members(function: Callable[..., Any], size: int, apart: bool = False) -> Callable[..., Any]:
    """`apart` writes each member out, since a grouped convolution is not split over a batch."""
    # Even over one member, vmap would turn convolutions into slower kinds.
    if size > 1 and not apart:
        return jax.vmap(function)

    def one_by_one(*arguments: Any) -> Any:
        each = (function(*jax.tree.map(itemgetter(index), arguments)) for index in range(size))
        return jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *each)

    return one_by_one


def put(tree: Any, sharding: NamedSharding) -> Any:
    """Shards arrays that every process holds whole."""

    def put_array(array: np.ndarray) -> jax.Array:
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(lambda leaf: put_array(np.asarray(leaf)), tree)


def local_part(sharding: NamedSharding, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Indexes what this process's devices hold of an array, so that it reads only that."""
    blocks = [block for block in sharding.addressable_devices_indices_map(shape).values() if block]
    along_axes = [
        np.unique(np.concatenate([np.arange(length)[block[axis]] for block in blocks]))
        for axis, length in enumerate(shape)
    ]
    return np.ix_(*along_axes)


def assemble(local: Any, sharding: NamedSharding, leading: tuple[int, ...]) -> Any:
    """Joins the processes' `local_part`s into arrays whose shapes start with `leading`."""
    if jax.process_count() == 1:
        # A compiled function shards a NumPy argument itself, and faster.
        return local

    def join(part: np.ndarray) -> jax.Array:
        shape = leading + part.shape[len(leading) :]
        return jax.make_array_from_process_local_data(sharding, part, shape)

    return jax.tree.map(join, local)


def memory_needed(compiled: jax.stages.Compiled) -> int:
    """Bytes on each device while a compiled function runs."""
    usage: Any = compiled.memory_analysis()
    held = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
    return held + usage.temp_size_in_bytes


def memory_limit() -> int | None:
    """Bytes that one device offers. A CPU states no limit."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
