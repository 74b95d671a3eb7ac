"""What `check` says of an env."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """A fault stops a run, or breaks what an env promises. After a warning, a run works but may do worse."""

    check: str
    status: Literal["ok", "warning", "fault", "skipped"]
    message: str
    hint: str | None = None
