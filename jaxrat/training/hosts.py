"""Several hosts that train one model, through `jax.distributed`. The first one leads."""

import concurrent.futures
import contextlib
import io
import ipaddress
import json
import os
import socket
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat import compilations
from jaxrat.errors import JaxratError, warn

SECONDS_TO_MEET = 120
_SECONDS_OF_SILENCE = 60  # A host that is silent for this long counts as lost.
_BYTES_AT_ONCE = 2**26


def connect(address: str, hosts: int, index: int, seconds: int = SECONDS_TO_MEET) -> None:
    """Joins the hosts, before JAX's first computation. If it fails, the process must end."""
    name, _, port = address.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise JaxratError(f"`coordinator` is {address!r}, but must be HOST:PORT.")
    if not 0 <= index < hosts:
        raise JaxratError(f"`host_index` is {index}, but must be from 0 to {hosts - 1}.")
    if index == 0:
        address = f"{_listening_address(name, int(port))}:{port}"
    # The service would catch SIGTERM, and leave it to a training loop that polls for it.
    jax.config.update("jax_enable_preemption_service", False)
    # JAX's wait is deaf to Ctrl-C, and ends in a core dump. So it gets a thread, and more time.
    meeting = concurrent.futures.ThreadPoolExecutor(1).submit(
        jax.distributed.initialize,
        address,
        hosts,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=seconds + _SECONDS_OF_SILENCE,
        heartbeat_timeout_seconds=_SECONDS_OF_SILENCE,
    )
    try:
        meeting.result(seconds)
    except TimeoutError:
        raise JaxratError(
            f"Not all {hosts} hosts met at {address} within {seconds} s. Start the command on "
            "every host, with the same `hosts` and a different `host_index`."
        ) from None
    compilations.enable_cache()
    with _without_stdout():  # On CPUs, the first exchange announces itself there.
        broadcast(np.int32(0))


def _listening_address(name: str, port: int) -> str:
    """Resolves `name` to one local address, and checks that the port is free.

    JAX alone would listen on every address, and would crash on a port that is in use.
    """
    try:
        found = socket.getaddrinfo(name.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        socket.create_server(place, family=family).close()
    except OSError as error:
        raise JaxratError(
            f"Host 0 cannot listen at {name}:{port} ({error.strerror}). Give `coordinator` "
            "an address of host 0, and a free port."
        ) from error
    number = str(place[0])
    # On Debian, a machine's name is a loopback address.
    if ipaddress.ip_address(number).is_loopback and name.strip("[]") not in ("localhost", number):
        warn(
            f"{name} is {number} here, which no other machine can reach. If the hosts are on "
            "several machines, give `coordinator` the IP address of host 0."
        )
    return f"[{number}]" if family == socket.AF_INET6 else number


@contextlib.contextmanager
def _without_stdout() -> Iterator[None]:
    kept = os.dup(1)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def leads() -> bool:
    return jax.process_index() == 0


def broadcast(tree: Any) -> Any:
    """Returns host 0's value of a tree of arrays, on every host."""
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(tree)


def broadcast_json(value: Any) -> Any:
    return json.loads(_broadcast_bytes(json.dumps(value).encode()))


def require_same_settings(settings: Mapping[str, Any]) -> None:
    """Refuses settings that differ from those on host 0, since the arrays' shapes would differ."""
    theirs = broadcast_json(settings) if jax.process_count() > 1 else settings
    for name, value in settings.items():
        if theirs.get(name) != value:
            raise JaxratError(
                f"`{name}` is {value} here, and {theirs.get(name)} on host 0. They must agree."
            )


def mirror(folder: Path) -> None:
    """Fills each follower's folder from the leader's, so that hosts need share no disk."""
    archive = io.BytesIO()
    if leads():
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as packed:
            for top in folder.glob("[!.]*"):
                for path in (top, *top.rglob("*")):
                    packed.write(path, path.relative_to(folder))
    content = _broadcast_bytes(archive.getvalue())
    if not leads():
        with zipfile.ZipFile(io.BytesIO(content)) as packed:
            packed.extractall(folder)


def _broadcast_bytes(content: bytes) -> bytes:
    high, low = broadcast(np.array(divmod(len(content), 2**30), np.int32)).tolist()
    size = high * 2**30 + low
    whole = np.frombuffer(content[:size].ljust(size + -size % 4), np.uint8)
    parts = (whole[start : start + _BYTES_AT_ONCE] for start in range(0, size, _BYTES_AT_ONCE))
    return b"".join(broadcast(part.view(np.int32)).tobytes() for part in parts)[:size]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Waits for every host at the end of the block. A lost host becomes a `JaxratError`."""
    if jax.process_count() == 1:
        yield
        return
    try:
        yield
        broadcast(np.int32(0))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(word in str(error) for word in ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE")):
            raise
        raise JaxratError(
            "Another host has stopped, and may have said why. Run the same command on every host "
            "to resume."
        ) from error
