"""What the policies that learn from replay share."""

from typing import Any

import numpy as np
import torch

from ding_like.rl_utils.returns import bootstrap_discount
from ding_like.rl_utils.shapes import require_same_shape
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError


def replay_columns(batch: Batch, settings: Any) -> dict[str, Any]:
    """Return the inputs of a TD update. Rows that come from no sampler are taken as single steps."""
    arrays = batch.arrays
    columns = {key: arrays[key] for key in ("obs", "action", "reward", "next_obs")}
    if "discount" in arrays:
        columns["discount"] = arrays["discount"]
    elif settings.nstep > 1:
        raise PipelineError(
            f"policy.nstep is {settings.nstep}, but these rows are single steps. Draw them with "
            "buffer.draw(size, rng, nstep, gamma), as OffPolicyLearner does, or set policy.nstep=1."
        )
    else:
        terminated = torch.from_numpy(arrays["terminated"])
        columns["discount"] = bootstrap_discount(
            terminated, settings.discount_factor, settings.learn.ignore_done
        ).numpy()
    if getattr(settings, "priority_IS_weight", False):
        columns["weight"] = arrays["priority_IS"] if "priority_IS" in arrays else np.ones(len(batch), np.float32)
    return columns


def weighted_mean(loss: torch.Tensor, batch: dict[str, Any]) -> torch.Tensor:
    if "weight" not in batch:
        return loss.mean()
    require_same_shape(loss=loss, priority_IS=batch["weight"])
    return (loss * batch["weight"]).mean()
