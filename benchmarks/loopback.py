"""Running a command in a network namespace that has loopback alone, where the system allows it."""

import functools
import subprocess

_THEN_UP = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


@functools.cache
def isolation() -> list[str]:
    """Return what to put before a command; nothing if there are no namespaces."""
    for flags in ("-n", "-rn"):
        try:
            if subprocess.run(["unshare", flags, *_THEN_UP, "true"], capture_output=True).returncode == 0:
                return ["unshare", flags, *_THEN_UP]
        except FileNotFoundError:
            break
    return []
