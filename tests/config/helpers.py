from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.utils import ConfigError


def minimal(algorithm="dqn", **policy):
    """A config that owes nothing to the shipped files, which are tuned from time to time."""
    return {"policy": {"type": algorithm, **policy}}


def refusal(source, *overrides):
    with pytest.raises(ConfigError) as caught:
        load_config(source, overrides)
    return str(caught.value)


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
