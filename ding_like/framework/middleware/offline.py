"""Drawing batches from a dataset, and saving collections as one."""

import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from ding_like.config.tree import CompleteConfig
from ding_like.data.datasets import Dataset, as_dataset, load_dataset, offline_data_save_type
from ding_like.data.datasets.in_memory import InMemory
from ding_like.data.datasets.writers import demos_path
from ding_like.data.feed import Feed, origin_of, split_rows
from ding_like.framework.context import OfflineRLContext, OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.framework.middleware.arguments import require_config
from ding_like.framework.middleware.collecting import take_collected
from ding_like.framework.middleware.strides import Strides
from ding_like.paths import anchored
from ding_like.policy.base import Policy
from ding_like.policy.offline.base import fit_scalers
from ding_like.spaces import BoxSpec, DiscreteSpec, action_spec, space_to_dict, true_bounds
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError, DataError, PipelineError
from ding_like.utils.extras import import_extra
from ding_like.utils.files import refuse_existing
from ding_like.utils.state import State
from ding_like.utils.streams import isolated_randomness, random_stream
from ding_like.utils.tree import tree_leaves, tree_map

logger = logging.getLogger("ding_like")
_MOST_BYTES = 2**23  # Of the batches that are taken at once.


class _DataIdentity:
    """The data's fingerprint in a snapshot. A resume on other data is refused."""

    def __init__(self, dataset: Dataset, training_rows: int) -> None:
        actions = tree_map(lambda value: np.asarray(value).tolist(), space_to_dict(dataset.action_space))
        self.facts = {"fingerprint": dataset.fingerprint, "training_rows": training_rows, "actions": actions}

    def state_dict(self) -> State:
        return self.facts

    def load_state_dict(self, state: State) -> None:
        if state != self.facts:
            raise CheckpointError(
                "The run began on other data, or with another data.holdout, data.reader_version or other bounds of "
                "actions. Put those back, or start a new run, with init_from=RUN for this one's weights."
            )


class offline_data_fetcher(Middleware):
    """Puts one shuffled batch into `ctx.train_data` in each iteration, epoch after epoch, without end.

    The episodes that `data.holdout` keeps out are never drawn. The trainer's policy gets its actions on its own
    scale, and has its scalers fitted to the other episodes before the first update.
    """

    role = Role.LEARNER
    writes = ("train_data", "train_epoch", "trained_env_step")
    state = ("identity", "position")

    def __init__(
        self, cfg: CompleteConfig, dataset: InMemory, collate_fn: Callable[[Batch], Any] | None = None
    ) -> None:
        require_config(self, cfg)
        self.dataset, self.collate_fn, self.seed = as_dataset(dataset), collate_fn, cfg.seed
        self.rows, self.batch_size = split_rows(self.dataset, cfg)[0], cfg.policy.learn.batch_size
        self._options = {
            "nstep": cfg.policy.get("nstep", 1),
            "gamma": cfg.policy.discount_factor,
            "ignore_done": cfg.policy.learn.ignore_done,
        }
        if self._options["ignore_done"] and not self.dataset.has_terminal_obs:
            raise DataError(
                "policy.learn.ignore_done bootstraps after terminal steps, but the data lacks the observations after "
                "them. Turn it off, and if those ends are time limits, mark them as truncated."
            )
        self.position, self.identity = 0, _DataIdentity(self.dataset, len(self.rows))
        self._feed: Feed | None = None
        self._strides: Strides | None = None
        self._gave_spaces = False
        self._order = -1, self.rows

    def on_start(self, ctx: OfflineRLContext) -> None:
        if not ctx.has_attr("trained_env_step"):
            raise PipelineError("offline_data_fetcher needs task.start(ctx=OfflineRLContext()).")
        ctx._run.fetchers.append(self.serve)
        fitting = _MOST_BYTES // (self.batch_size * sum(leaf[:1].nbytes for leaf in tree_leaves(self.dataset.columns)))
        self._strides = Strides.of(self, ctx, fitting) if self.collate_fn is None else None

    def on_finish(self, ctx: OfflineRLContext) -> None:
        self._strides = None  # A script may go on to call it by hand.

    def on_close(self) -> None:
        self._strides = None

    def bind(self, policy: Policy) -> None:
        """Give the data's spaces to a policy that has met no env."""
        if not policy.bound:
            self.dataset.require_env_units()
            with isolated_randomness():
                policy.bind(self.dataset.observation_space, self.dataset.action_space)
            self._gave_spaces = True

    def serve(self, policy: Policy) -> None:
        """Fit data and policy to each other. The trainer calls this; so must a middleware that replaces it."""
        self.bind(policy)
        if "reward" in policy.data_spec.columns and not self.dataset.has_rewards:
            raise DataError(
                f"{type(policy).__name__} learns from rewards, but the data has none. Name their column with "
                "data.columns.reward, or imitate with bc."
            )
        if "reward" in policy.data_spec.columns:
            self.dataset.require_kept_rewards()
        headers = {**policy.origin, "bounds_guessed": False}  # Training needs actions that the policy can take.
        self._feed = Feed(self.dataset, policy.observations.space, policy.actions.space, headers)
        policy.origin = origin_of(self.dataset, self._gave_spaces)
        self._options["next_action"] = "next_action" in policy.data_spec.columns
        fit_scalers(policy, self._feed.chunks(self.rows))

    @property
    def feed(self) -> Feed:
        if self._feed is None:
            logger.warning(
                "No trainer takes offline_data_fetcher's batches, so their actions are scaled by the data's own range, "
                "and no scaler is fitted. If your own middleware trains on them, call fetcher.serve(policy) first."
            )
            self._feed = Feed(self.dataset)
        return self._feed

    def __call__(self, ctx: OfflineRLContext) -> None:
        ctx._run.joined_batches = batches = 1 if self._strides is None else self._strides.take(ctx)
        parts, end = [], self.position + batches * self.batch_size
        while self.position < end:
            epoch, start = divmod(self.position, len(self.rows))
            parts.append(self._shuffled(epoch)[start : start + end - self.position])
            self.position += len(parts[-1])
        batch = self.feed.take(np.concatenate(parts), **self._options)
        ctx.train_data = batch if self.collate_fn is None else self.collate_fn(batch)
        ctx.trained_env_step += batches * self.batch_size
        ctx.train_epoch = self.position // len(self.rows)

    def _shuffled(self, epoch: int) -> np.ndarray:
        if self._order[0] != epoch:
            self._order = epoch, random_stream(self.seed, "learner", "epoch", epoch).permutation(self.rows)
        return self._order[1]


class offline_data_saver(Middleware):
    """Middleware that keeps every rollout of an online run, and writes them as one HDF5 dataset when the run ends.

    The path `X.pkl` becomes `X_demos.hdf5`. The file holds the env's spaces, and actions in the env's own units, even
    with `act_scale`. To replace a file that another run wrote, pass `force=True`.
    """

    role = Role.LEARNER
    reads = ("trajectories|episodes",)
    clears = ("trajectories", "episodes")
    state = ("collected",)

    def __init__(self, data_path: str | os.PathLike[str], data_type: str = "hdf5", force: bool = False) -> None:
        if data_type != "hdf5":
            raise PipelineError(f"offline_data_saver writes no pickles. Give data_type='hdf5', not {data_type!r}.")
        require_savable()
        self.path, self.force = demos_path(anchored(data_path)), force
        self.collected: list[Batch] = []
        self._spaces: tuple[Space, ...] = ()

    def on_start(self, ctx: OnlineRLContext) -> None:
        self._spaces = ctx._run.spaces or ()
        require_savable(*self._spaces[1:])
        refuse_existing(path := in_this_run(self.path), self._may_replace(path))

    def __call__(self, ctx: OnlineRLContext) -> None:
        self.collected.append(take_collected(self, ctx).to_host())

    def on_finish(self, ctx: OnlineRLContext) -> None:
        if self.collected:
            write_in_run(self.path, self._write)

    def _write(self, path: Path) -> None:
        if not self._may_replace(path):  # A refusal at this point would cost the run's data.
            taken, path = path, path.with_stem(f"{path.stem}_{uuid.uuid4().hex[:8]}")
            logger.warning("%s appeared while the run collected, so its data goes to %s.", taken, path)
        offline_data_save_type(self._dataset(self.collected), path, force=True)

    def _dataset(self, collections: list[Batch]) -> Dataset:
        rows = Batch.concatenate(collections)
        return collected_dataset(rows, *self._spaces) if self._spaces else as_dataset(rows)

    def _may_replace(self, path: Path) -> bool:
        """A resumed run finds the file that it wrote when it stopped, which holds its first collections."""
        if self.force or not os.path.lexists(path):
            return True
        with suppress(DataError):
            if self.collected:
                found = load_dataset(path)
                count = int(np.searchsorted(np.cumsum(list(map(len, self.collected))), len(found))) + 1
                return self._dataset(self.collected[:count]).fingerprint == found.fingerprint
        return False


def require_savable(action_space: Space | None = None) -> None:
    """Refuse before collecting what would fail only in writing."""
    import_extra("h5py", "offline", "Writing a dataset")
    if action_space is not None and not isinstance(action_spec(action_space), DiscreteSpec | BoxSpec):
        raise DataError(f"A dataset holds Discrete or Box actions, but the env's are {action_space}. Wrap the env.")


def collected_dataset(rows: Batch, observation_space: Space, action_space: Space) -> Dataset:
    """Return collected rows with the env's true actions, which mean the same to a run with or without `act_scale`."""
    actions = action_spec(true_bounds(action_space))
    columns = rows.arrays | {"action": actions.scale(rows.arrays["action"])}
    # As a Batch, they would count as a collector's own rows.
    return Dataset.from_columns(columns, observation_space, actions.space)
