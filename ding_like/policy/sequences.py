"""What the policies that replay sequences share. A batch of sequences holds them one after another, padded alike."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ding_like.config.schema import PolicyConfig
from ding_like.data.buffer.sequences import Window
from ding_like.rl_utils.returns import bootstrap_discount
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.gaps import mark_gaps
from ding_like.utils.tree import Columns, TensorTree, tree_map

TreeT = TypeVar("TreeT", bound=TensorTree)
Transitions = Batch | Mapping[str, object] | Iterable[object]
"""What `Batch.of` takes."""


def sequence_columns(batch: Batch, window: Window, settings: PolicyConfig, names: Sequence[str]) -> Columns:
    """Return the inputs of an update, [T, B, ...], with the columns in `names`, `valid`, `in_loss` and `discount`.

    Of `next_obs` there is only `final_obs` [B, ...], which follows each sequence's last valid step.
    """
    arrays, steps = batch.arrays, window.steps
    if not _holds_sequences(batch, window):
        raise PipelineError(
            f"{settings.type} learns from sequences of {steps} rows, which this batch does not hold. Pass a list of "
            "sequences, or use OffPolicyLearner with the policy's own config, and neither drop nor reorder its rows."
        )
    if missing := [key for key in names if key not in arrays]:
        raise PipelineError(f"{settings.type}'s data lacks {', '.join(missing)}. Collect with this policy.")
    columns = {key: arrays[key] for key in (*names, "valid", "in_loss")}
    columns["discount"] = arrays["discount"] if "discount" in arrays else one_step_discount(batch, settings)
    columns = tree_map(lambda leaf: leaf.reshape(-1, steps, *leaf.shape[1:]).swapaxes(0, 1), columns)
    # Padding repeats the last valid row.
    columns["final_obs"] = tree_map(lambda leaf: leaf[-1], columns.pop("next_obs"))
    return columns


def one_step_discount(batch: Batch, settings: PolicyConfig) -> np.ndarray:
    """For rows that come from no buffer, which would have given them a `discount`."""
    terminated = torch.from_numpy(batch.arrays["terminated"])
    return bootstrap_discount(terminated, settings.discount_factor, settings.learn.ignore_done).numpy()


def _holds_sequences(batch: Batch, window: Window) -> bool:
    arrays, steps = batch.arrays, window.steps
    if not {"in_loss", "valid"} <= arrays.keys() or len(batch) % steps:
        return False
    if "episode_step" in arrays:
        # In long episodes nearly all rows are in the loss, so that column alone would let shuffled ones pass.
        valid, jumps = arrays["valid"].reshape(-1, steps), np.diff(arrays["episode_step"].reshape(-1, steps)) != 1
        if (jumps & valid[:, 1:] & valid[:, :-1]).any():
            return False
    return bool(arrays["in_loss"][window.burn_in :: steps].all())


def rows_of(tree: TreeT, start: int = 0, stop: int | None = None) -> TreeT:
    """Return some time steps of tensors [T, B, ...] as rows, [steps * B, ...]."""
    return tree_map(lambda leaf: leaf[start:stop].flatten(0, 1), tree)


def last_steps(valid: Tensor) -> Tensor:
    """Mark the steps, [T, B], after which a sequence has no valid one."""
    return ~torch.cat([valid[1:], torch.zeros_like(valid[:1])])


def cut_into_sequences(batch: Batch, length: int) -> list[Batch]:
    """Split rows in time order into sequences of at most `length` steps, none of which leaves its episode."""
    starts = [0, *(np.flatnonzero(_breaks(batch)) + 1).tolist()]
    runs = zip(starts, [*starts[1:], len(batch)], strict=True)
    return [batch[first : min(first + length, stop)] for start, stop in runs for first in range(start, stop, length)]


def pad_sequences(sequences: Iterable[Any], window: Window) -> Batch:
    """Lay sequences out as a buffer draws them. The last `window.length` steps of each are in the loss."""
    padded, longest = [], window.burn_in + window.length
    for number, sequence in enumerate(map(_as_sequence, sequences)):
        if not 1 <= len(sequence) <= longest or _breaks(sequence).any():
            raise PipelineError(
                f"Sequence {number} has {len(sequence)} rows, but needs 1 to {longest} successive steps of one "
                "episode. collect_mode.get_train_sample cuts transitions into such sequences."
            )
        warming = max(0, len(sequence) - window.length)
        place = np.arange(window.steps) - window.burn_in + warming
        rows, valid = sequence[place.clip(0, len(sequence) - 1)], (place >= 0) & (place < len(sequence))
        padded.append(Batch.wrap(rows.arrays | {"valid": valid, "in_loss": valid & (place >= warming)}))
    return Batch.concatenate(padded)


def _as_sequence(sequence: Transitions) -> Batch:
    try:
        return Batch.of(sequence)
    except (TypeError, ValueError) as error:
        raise PipelineError(
            f"This policy learns from a list of sequences, each a batch or a list of transitions. {error}"
        ) from error


def _breaks(batch: Batch) -> np.ndarray:
    """Mark each row but the last that the next one does not continue."""
    breaks: np.ndarray = batch.done.numpy()[:-1].copy()
    mark_gaps(breaks, batch.arrays)
    return breaks
