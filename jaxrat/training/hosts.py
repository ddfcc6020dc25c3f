"""Several hosts that train one model, through `jax.distributed`. The first one leads."""

import contextlib
import io
import json
import os
import re
import socket
import tarfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrat.errors import JaxratError

SECONDS_TO_MEET = 120
_SECONDS_OF_SILENCE = 60  # After which a host counts as lost.
_BYTES_AT_ONCE = 2**26


def connect(address: str, hosts: int, index: int, seconds: int = SECONDS_TO_MEET) -> None:
    """Host 0 listens at `address`. This must come before JAX's first computation."""
    name, _, port = address.rpartition(":")
    if not (name and port.isdecimal() and 0 < int(port) < 2**16):
        raise JaxratError(f"--coordinator is {address!r}, but must be HOST:PORT.")
    if not 0 <= index < hosts:
        raise JaxratError(f"--host_index is {index}, but must be from 0 to {hosts - 1}.")
    _meet((name.strip("[]"), int(port)), hosts, index, time.monotonic() + seconds, seconds)
    jax.distributed.initialize(
        address,
        hosts,
        index,
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
        initialization_timeout=seconds + _SECONDS_OF_SILENCE,
        heartbeat_timeout_seconds=_SECONDS_OF_SILENCE,
    )
    with _without_stdout():  # On CPUs, the first exchange announces itself there.
        leaders(np.int32(0))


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


def _meet(address: tuple[str, int], hosts: int, index: int, deadline: float, seconds: int) -> None:
    """A roll call on the coordinator's port, because JAX aborts the process if a host is absent."""
    where = f"{address[0]}:{address[1]}"
    advice = "Start the command on every host, each with its own --host_index."
    if index:
        if not _answer_roll_call(address, hosts, index, deadline):
            raise JaxratError(
                f"No coordinator at {where} had all {hosts} hosts within {seconds} s. {advice}"
            )
        return
    try:
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        server = socket.create_server(address, family=family)
    except OSError as error:
        raise JaxratError(f"Host 0 cannot listen at {where}: {error.strerror}.") from error
    present: dict[int, socket.socket] = {}
    expected = {f"{other} of {hosts}".encode(): other for other in range(1, hosts)}
    with contextlib.ExitStack() as stack:
        with server:
            while len(present) < hosts - 1:
                if time.monotonic() > deadline:
                    absent = ", ".join(str(i) for i in expected.values() if i not in present)
                    raise JaxratError(
                        f"Host {absent} did not reach {where} within {seconds} s. {advice}"
                    )
                server.settimeout(1)
                with contextlib.suppress(OSError):
                    caller = stack.enter_context(server.accept()[0])
                    caller.settimeout(1)
                    if (call := caller.recv(64)) in expected:
                        present[expected[call]] = caller
                    elif re.fullmatch(rb"\d+ of \d+", call):
                        raise JaxratError(
                            f"--hosts is {hosts} here, but host {call.decode()} called."
                        )
        for caller in present.values():
            caller.sendall(b"!")
            caller.recv(1)  # It hangs up first, so that the port is free again at once.


def _answer_roll_call(address: tuple[str, int], hosts: int, index: int, deadline: float) -> bool:
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError), socket.create_connection(address, left) as call:
            call.sendall(f"{index} of {hosts}".encode())
            if call.recv(1) == b"!":
                return True
        time.sleep(0.2)
    return False


def leads() -> bool:
    return jax.process_index() == 0


def leaders(tree: Any) -> Any:
    """The leader's value of a tree of arrays, on every host."""
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(tree)


def leaders_json(value: Any) -> Any:
    return json.loads(_leaders_bytes(json.dumps(value).encode()))


def require_leaders(settings: Mapping[str, Any]) -> None:
    """Hosts that differ would not even exchange arrays of one shape."""
    theirs = leaders_json(settings) if jax.process_count() > 1 else settings
    for name, value in settings.items():
        if theirs.get(name) != value:
            raise JaxratError(
                f"--{name} is {value} here, and {theirs.get(name)} on host 0. They must agree."
            )


def mirror(folder: Path) -> None:
    """Fills each follower's folder from the leader's, so that hosts need share no disk."""
    archive = io.BytesIO()
    if leads():
        with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
            for path in folder.glob("[!.]*"):
                tar.add(path, path.name)
    content = _leaders_bytes(archive.getvalue())
    if not leads():
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            tar.extractall(folder, filter="data")


def _leaders_bytes(content: bytes) -> bytes:
    high, low = leaders(np.array(divmod(len(content), 2**30), np.int32)).tolist()
    size = high * 2**30 + low
    whole = np.frombuffer(content[:size].ljust(size + -size % 4), np.uint8)
    parts = (whole[start : start + _BYTES_AT_ONCE] for start in range(0, size, _BYTES_AT_ONCE))
    return b"".join(leaders(part.view(np.int32)).tobytes() for part in parts)[:size]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """Ends when every host's block has, and names the loss of one."""
    if jax.process_count() == 1:
        yield
        return
    try:
        yield
        leaders(np.int32(0))
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not any(word in str(error) for word in ("Gloo", "NCCL", "UNAVAILABLE", "DEADLINE")):
            raise
        raise JaxratError(
            "Another host has stopped, and may have said why. Run the same command on every host "
            "to resume."
        ) from error
