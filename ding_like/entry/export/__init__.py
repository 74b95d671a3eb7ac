"""Writing a trained policy as one file that acts without this package, for `ding-like export`."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ding_like.config.language import is_language_run
from ding_like.entry.export.check import check
from ding_like.entry.export.formats import format_of
from ding_like.entry.export.graph import Interface, trace
from ding_like.entry.loading import checkpoint_in, run_config
from ding_like.entry.scoring import read_overrides, trained_policy
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.errors import ConfigError
from ding_like.utils.storage import atomic_write

FORMAT_VERSION = 1


def export(path: Path, out: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Write the policy of a run or a checkpoint. `out` is touched only once the new file has acted as the policy."""
    kind, given, run = format_of(out), read_overrides(overrides, "export"), run_config(path)
    if "env" in given:
        raise ConfigError("export builds no env: the checkpoint fixes the spaces. Leave out the settings under env.")
    if is_language_run(run):
        raise ConfigError("A language model is not exported. Open its ckpt/best with transformers' from_pretrained.")
    checkpoint = checkpoint_in(path)
    if out.exists() and out.samefile(checkpoint):
        raise ConfigError(f"{out} is the checkpoint itself. Choose another name for --out.")
    content = read_checkpoint(checkpoint)
    torch.set_num_threads(1)
    policy = trained_policy(content, run.get("policy", {}), given.get("policy", {}))
    interface = Interface(policy)
    facts = {"format": "ding_like.policy", "version": str(FORMAT_VERSION), "algorithm": str(policy.settings.type)}
    data = kind.serialise(trace(interface), interface, facts)
    agreement = check(kind.load(data), interface)
    with atomic_write(out) as file:
        file.write(data)
    _warn_of_wrappers(content.get("env") or {})
    return {"file": str(out), "bytes": len(data), "checkpoint": str(checkpoint), **interface.describe(), **agreement}


def _warn_of_wrappers(env: Mapping[str, Any]) -> None:
    if env.get("env_wrapper") and not isinstance(env["env_wrapper"], str):
        logging.getLogger("ding_like").warning(
            "The file leaves out the wrappers of env.env_wrapper. Put them around the env that it acts in."
        )


def describe(result: Mapping[str, Any]) -> str:
    lines = [f"Wrote {result['file']} ({result['bytes'] / 1000:,.0f} kB) from {result['checkpoint']}"]
    for side in ("input", "output"):
        for name, port in result[f"{side}s"].items():
            lines.append(f"  {side:<6}  {name}: {port['dtype']} [{', '.join(map(str, port['shape']))}]")
    agreed = result["checked_rows"] - result["differing_rows"]
    lines.append(f"It acts as the policy does on {agreed} of {result['checked_rows']} random observations.")
    return "\n".join(lines)
