"""Starting a private Ray that stays on loopback, or joining a cluster."""

import contextlib
import logging
import math
import os
import secrets
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ding_like.distributed.shipping import stage
from ding_like.paths import anchored
from ding_like.utils.errors import ClusterError, ConfigError
from ding_like.utils.extras import import_extra

ON_LOOPBACK = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Without the second, Ray listens on the routable address, which it finds through a public DNS server."""
_QUIET = {"RAY_DEDUP_LOGS": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_HOME = ("HOME", "USERPROFILE")  # Windows reads the second.
_TOKEN = secrets.token_hex(32)  # Ray reads its token once in a process.


@dataclass(frozen=True)
class Site:
    """The driver's surroundings, which the actors on its machine take over."""

    node: str
    folder: str
    path: tuple[str, ...]
    variables: Mapping[str, str | None]
    """The user's values of what was changed for Ray's start."""
    is_private: bool

    def is_here(self) -> bool:
        return _this_node() == self.node

    def enter(self) -> None:
        """On another machine, the shipped folder stays the working one."""
        if self.is_here():
            _set_variables(self.variables)
            os.chdir(self.folder)
            sys.path[:] = dict.fromkeys([*self.path, *sys.path])


_private: list[dict[str, str | None]] = []
"""`Site.variables` of the private Ray, while there is one."""


@contextlib.contextmanager
def session(
    address: str | None = None, cpus: float = 1, code: Path | None = None, ship: Sequence[str] = ()
) -> Iterator[Site]:
    """Have Ray for the block. One that this process has started already is used as it is, and left running.

    A private one offers `cpus`, however many the machine has. A cluster gets the code in the folder `code`.
    """
    with contextlib.ExitStack() as stack:
        if sys.modules.get("ray") is None or not sys.modules["ray"].is_initialized():
            scratch = Path(stack.enter_context(scratch_folder()))
            stack.callback(_private.clear)
            stack.callback(_shut_down)
            if address is None:
                _start_private(scratch, cpus)
            else:
                _join(address, stage(code or anchored(os.curdir), ship, scratch / "code"))
        yield Site(
            _this_node(), str(anchored(os.curdir)), _import_path(), _private[0] if _private else {}, bool(_private)
        )


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """Ray puts sockets 76 bytes below the parent folder, and a socket's path may have only 103."""
    is_too_deep = len(os.fsencode(tempfile.gettempdir())) > 27 and os.access("/tmp", os.W_OK)
    return tempfile.TemporaryDirectory(prefix="dl-", dir="/tmp" if is_too_deep else None, ignore_cleanup_errors=True)


def _this_node() -> str:
    return str(sys.modules["ray"].get_runtime_context().get_node_id())


def _import_path() -> tuple[str, ...]:
    return tuple(str(Path(entry).absolute()) for entry in sys.path)


def _start_private(scratch: Path, cpus: float) -> None:
    # Ray asks cloud metadata addresses where it is, unless this file is in the home folder.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    borrowed = dict.fromkeys(_HOME, str(scratch)) | {"PYTHONPATH": os.pathsep.join(_import_path())}
    changes = ON_LOOPBACK | _QUIET | borrowed
    # By default Ray lowers its actors' priority, and any other program would starve the run.
    changes |= {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN), "RAY_worker_niceness": "0"}
    with _variables(changes) as earlier, _ray(on_loopback=True) as ray:
        ray.init(
            address="local",
            num_cpus=max(1, math.ceil(cpus)),
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=str(scratch),
        )
    _private.append({name: earlier[name] for name in borrowed})


def _join(address: str, code: Path) -> None:
    if address.startswith("ray://") or address == "local":
        raise ConfigError(
            f"runtime.address is {address}, which is not supported. Run the command on a machine of the cluster, with "
            "the head's host:port or `auto` as the address. To use only this machine, remove runtime.address."
        )
    on_loopback = address.startswith(("127.", "localhost:"))
    changes = _QUIET | (ON_LOOPBACK if on_loopback else {"RAY_USAGE_STATS_ENABLED": "0"})
    runtime_env = {"working_dir": str(code)} if code.exists() else {}
    with _variables(changes), _ray(on_loopback) as ray:
        try:
            ray.init(address=address, runtime_env=runtime_env, logging_level=logging.ERROR)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise ClusterError(
                f"Cannot join the Ray cluster at {address}: {error}\nCheck runtime.address, and that this machine has "
                "joined the cluster with `ray start`."
            ) from error


@contextlib.contextmanager
def _ray(on_loopback: bool) -> Iterator[Any]:
    ray = import_extra("ray", "ray", "A run with several processes")
    if on_loopback:  # The variable is read on import, which may have happened before.
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield ray
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray installs its own.


def _shut_down() -> None:
    if sys.modules.get("ray") is not None:
        sys.modules["ray"].shutdown(wait_for_processes=True)


@contextlib.contextmanager
def _variables(changes: Mapping[str, str]) -> Iterator[dict[str, str | None]]:
    earlier = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield earlier
    finally:
        _set_variables(earlier)


def _set_variables(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
