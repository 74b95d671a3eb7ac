"""Random streams: one per (seed, role, rank, name), so that no part of a run disturbs another."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def derive_seed(seed: int, role: str, name: str, rank: int = 0) -> int:
    """Return a 63-bit seed. Unlike `seed + rank`, runs with nearby seeds share nothing."""
    digest = hashlib.blake2b(f"{int(seed)}/{role}/{rank}/{name}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def random_stream(seed: int, role: str, name: str, rank: int = 0) -> np.random.Generator:
    """Return the generator for one use of randomness in a run."""
    return np.random.default_rng(derive_seed(seed, role, name, rank))


def set_pkg_seed(seed: int, use_cuda: bool = True) -> None:
    """Seed the global generators of Python, NumPy and torch, from which networks draw their first weights."""
    random.seed(int(seed))
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(int(seed))
    if use_cuda and torch.cuda.is_available():
        torch.cuda.manual_seed_all(seed)


def global_random_state() -> dict[str, Any]:
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return {"python": random.getstate(), "numpy": np.random.get_state(), "torch": torch.get_rng_state(), "cuda": cuda}


def set_global_random_state(state: dict[str, Any]) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["torch"].clone())
    if state["cuda"] and len(state["cuda"]) == torch.cuda.device_count():
        torch.cuda.set_rng_state_all([device.clone() for device in state["cuda"]])


@contextmanager
def isolated_randomness(seed: int | None = None) -> Iterator[None]:
    """Undo whatever the block draws from the global generators, which users' envs and networks may use."""
    state = global_random_state()
    try:
        if seed is not None:
            set_pkg_seed(seed, use_cuda=bool(state["cuda"]))
        yield
    finally:
        set_global_random_state(state)
