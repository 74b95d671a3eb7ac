"""Pushing collections into a replay buffer, drawing batches from it, and saving it."""

import logging
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from types import MethodType

import numpy as np

from ding_like.config.run_folder.folder import set_aside
from ding_like.config.tree import CompleteConfig
from ding_like.data import DequeBuffer
from ding_like.data.buffer.memory import require_room
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role, require_interval
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.framework.middleware.arguments import require_config
from ding_like.framework.middleware.collecting import take_collected
from ding_like.framework.middleware.tracking import note_draw, track_now
from ding_like.paths import anchored
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.interval import is_due
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.streams import random_stream
from ding_like.utils.tree import Columns

Buffers = DequeBuffer | Sequence[tuple[DequeBuffer, float]] | Mapping[str, DequeBuffer]
logger = logging.getLogger("ding_like")
_PATIENCE = 100  # Iterations for which a buffer may stay empty before that is taken for a mistake.


def _require_buffer(user: object, buffer: object) -> DequeBuffer:
    if not isinstance(buffer, DequeBuffer):
        raise PipelineError(f"{type(user).__name__} takes a DequeBuffer, but was given a {type(buffer).__name__}.")
    return buffer


class data_pusher(Middleware):
    """Moves the rollout from the context into the replay buffer, and updates the policy's normalisers from it.

    If a rollout is larger than the buffer, the newest steps of each env are kept. If the rows that `max_env_step` will
    bring cannot fit in memory, the first push raises an error. `group_by_env` is ignored, because every row records its
    episode.
    """

    role = Role.LEARNER
    reads = ("trajectories|episodes",)
    writes = ("replay",)
    clears = ("trajectories", "episodes")
    state = ("buffer",)

    def __init__(self, cfg: CompleteConfig, buffer_: DequeBuffer, group_by_env: bool | None = None) -> None:
        self.buffer, self._warned = _require_buffer(self, buffer_), False
        self._check_at = 1  # The size of stored images shows only as they arrive, so check at each doubling.

    def on_start(self, ctx: OnlineRLContext) -> None:
        self.buffer.spaces = ctx._run.spaces or self.buffer.spaces

    def __call__(self, ctx: OnlineRLContext) -> None:
        buffer, in_steps = self.buffer, ctx.trajectories is not None
        batch = take_collected(self, ctx)
        fits = len(batch) <= buffer.size
        buffer.push(batch if fits else self._cut(batch, ctx.trajectory_end_idx if in_steps else []))
        track_now(ctx, batch)
        if len(buffer) >= self._check_at:
            self._check_at = 2 * len(buffer)
            self._require_room(ctx)

    def _cut(self, batch: Batch, ends: list[int]) -> Batch:
        if not self._warned:
            self._warned = True
            logger.warning(
                "A rollout of %d transitions does not fit a buffer of %d, so its oldest steps are never "
                "learned from. Raise policy.other.replay_buffer.replay_buffer_size.",
                len(batch),
                self.buffer.size,
            )
        return _newest(batch, ends, self.buffer.size)

    def _require_room(self, ctx: OnlineRLContext) -> None:
        steps, updates = (ctx._run.limits.get(counter, math.inf) for counter in ("env_step", "train_iter"))
        if steps < math.inf and updates == math.inf:  # Only then is it known how many rows will come.
            rows = min(self.buffer.size, len(self.buffer) + int(steps) - ctx.env_step)
            require_room(rows, self.buffer.nbytes // self.buffer.size)


def _newest(batch: Batch, ends: list[int], count: int) -> Batch:
    """A collection is ordered by env, so its last rows would leave the first envs out."""
    rows, last = np.arange(len(batch)), np.array([*ends, len(batch) - 1])
    age = last[np.searchsorted(np.maximum.accumulate(last), rows)] - rows
    return batch[np.sort(np.argsort(age, kind="stable")[:count])]


class nstep_reward_enhancer(Middleware):
    """Selects `policy.nstep` for the learner after it. You can leave it out: the learner uses that key anyway.

    The returns are computed when a batch is sampled, so the buffer keeps one-step rewards.
    """

    role = Role.LEARNER
    writes = ("nstep",)

    def __init__(self, cfg: CompleteConfig) -> None:
        require_config(self, cfg)
        if "nstep" not in cfg.policy:
            raise PipelineError(f"{cfg.policy.type} does not learn from n-step returns. Remove nstep_reward_enhancer.")
        self.nstep = cfg.policy.nstep

    def __call__(self, ctx: OnlineRLContext) -> None:
        ctx.nstep = self.nstep


class offpolicy_data_fetcher(Middleware):
    """Samples `policy.learn.batch_size` rows from the replay buffer into `ctx.train_data`.

    That is `None` until the buffer holds enough rows. After the later middleware have run, it stores the new priorities
    from `ctx.train_output`. For an algorithm that replays sequences, the batch size counts sequences.

    Args:
        buffer_: One buffer; or a list of `(buffer, fraction)`, mixed into one batch; or a dict of buffers, which gives
            a dict of batches.
        data_shortage_warning: Warn whenever an update is skipped for lack of data.
    """

    role = Role.LEARNER
    writes = ("train_data",)
    state: Sequence[str] = ("buffers", "noise")

    def __init__(self, cfg: CompleteConfig, buffer_: Buffers, data_shortage_warning: bool = False) -> None:
        require_config(self, cfg)
        policy, size = cfg.policy, cfg.policy.learn.batch_size
        self.names = list(buffer_) if isinstance(buffer_, Mapping) else None
        buffers: Sequence[object]
        if isinstance(buffer_, Mapping):
            buffers, self.sizes = list(buffer_.values()), [size] * len(buffer_)
        elif isinstance(buffer_, list | tuple):
            buffers, self.sizes = _share_out(buffer_, size)
        else:
            buffers, self.sizes = [buffer_], [size]
        self.buffers = [_require_buffer(self, buffer) for buffer in buffers]
        self._require_capacity()
        self.replay = policy.other.replay_buffer if policy.get("priority") else None
        self.uses_weights = bool(policy.get("priority_IS_weight"))
        self.nstep, self.gamma = policy.get("nstep", 1), policy.discount_factor
        self.ignore_done = policy.learn.ignore_done
        self.window = POLICY_REGISTRY.resolve(policy.type).replay_window(policy) if policy.get("type") else None
        self.sliced = bool(policy.get("other", {}).get("replay_buffer", {}).get("sliced"))
        self.noise, self.warns = random_stream(cfg.seed, "learner", "replay"), data_shortage_warning
        self._times_empty, self._scales_rewards = 0, bool(policy.get("reward_norm"))
        for buffer in self.buffers:
            if self.replay is not None and not buffer.prioritised:
                exponents = self.replay.alpha, self.replay.beta, self.replay.anneal_step
                buffer.use(PriorityExperienceReplay(buffer, self.uses_weights, *exponents))

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("replay",) if self._is_short() else ()

    def _require_capacity(self) -> None:
        for buffer, rows in zip(self.buffers, self.sizes, strict=True):
            if buffer.size < rows:
                raise PipelineError(f"A buffer of {buffer.size} never holds a batch of {rows}. Make it larger.")

    def on_start(self, ctx: OnlineRLContext) -> None:
        if not self.uses_weights and any(buffer.weighted for buffer in self.buffers):
            logger.warning(
                "The buffer gives importance weights (IS_weight=True), but the policy's loss ignores them. Set "
                "policy.priority and policy.priority_IS_weight to true, or pass IS_weight=False."
            )

    def _is_short(self) -> bool:
        if len(self.buffers) == 1:
            return len(self.buffers[0]) < self.sizes[0]
        return any(map(operator.lt, map(len, self.buffers), self.sizes))

    def _note_shortage(self, ctx: OnlineRLContext) -> None:
        self._times_empty += not all(map(len, self.buffers))
        if self._times_empty == _PATIENCE:
            self._times_empty += 1
            logger.warning("No update yet: the learner's buffer is still empty. Give data_pusher the same buffer.")
        elif self.warns and not ctx.warming_up:
            logger.warning("The replay buffer holds less than a batch; skipping the update.")

    def on_finish(self, ctx: OnlineRLContext) -> None:
        if ctx.train_iter == 0 and ctx.stop_reason != "interrupted" and self._is_short():
            logger.warning(
                "No update happened: the buffer holds %d transitions, and policy.learn.batch_size is %d.",
                sum(map(len, self.buffers)),
                sum(self.sizes),
            )

    def fetch(self, ctx: OnlineRLContext) -> list[Batch] | None:
        """Set `ctx.train_data`, and return what each buffer gave."""
        ctx.train_data = None
        if ctx.warming_up or self._is_short():
            self._note_shortage(ctx)
            return None
        nstep, parts = ctx.nstep or self.nstep, []
        for place, buffer in enumerate(self.buffers):
            size, noise = self.sizes[place], self.noise
            parts.append(
                buffer.draw(size, noise, nstep, self.gamma, self.ignore_done)
                if self.window is None
                else buffer.draw_sequences(size, noise, self.window, self.gamma, self.ignore_done, self.sliced)
            )
        if self._scales_rewards:
            note_draw(ctx, parts)
        if self.names is not None:
            ctx.train_data = dict(zip(self.names, parts, strict=True))
        else:
            ctx.train_data = parts[0] if len(parts) == 1 else _join(parts)
        return parts

    def draws_ahead(self, ctx: OnlineRLContext) -> bool:
        """Whether `fetch_many` gives the same as repeated calls of `fetch`."""
        is_one_batch = len(self.buffers) == 1 and self.names is None and self.window is None
        is_ready = not (ctx.warming_up or self._is_short())
        only_draws = self.fetch == MethodType(_STOCK_FETCH, self)  # HER's, for one, goes on to relabel.
        return is_one_batch and is_ready and only_draws and self.buffers[0].draws_ahead

    def fetch_many(self, ctx: OnlineRLContext, draws: int) -> Batch:
        """Return so many batches, one after another, and set `ctx.train_data` to the last."""
        options = ctx.nstep or self.nstep, self.gamma, self.ignore_done
        batches, ctx.train_data = self.buffers[0].draw_many(draws, self.sizes[0], self.noise, *options)
        if self._scales_rewards:
            note_draw(ctx, [ctx.train_data])
        return batches

    def fetch_in_place(self, ctx: OnlineRLContext) -> tuple[Batch, Callable[[], None]] | None:
        options = ctx.nstep or self.nstep, self.gamma, self.ignore_done
        return self.buffers[0].draw_in_place(self.sizes[0], self.noise, *options)

    def store_priorities(self, parts: list[Batch], data: object, output: Columns | list[Columns]) -> None:
        """`data` is what the learner was given, and `output` what it returned."""
        for place, buffer in enumerate(self.buffers):
            if buffer.prioritised:
                part, start, size = parts[place], sum(self.sizes[:place]), self.sizes[place]
                last = output[-1] if isinstance(output, list) else output
                if len(last.get("priority", ())) != sum(self.sizes):
                    raise PipelineError("Prioritised replay needs a 'priority' for each drawn row in ctx.train_output.")
                if data is not part:
                    _require_drawn_order(parts, data)
                index, priority = part.arrays["index"], np.asarray(last["priority"][start : start + size])
                if self.window is not None:  # Each row that was learned from takes its sequence's priority.
                    learned = part.arrays["in_loss"]
                    index, priority = index[learned], priority.repeat(self.window.steps)[learned]
                buffer.update_priorities(index, priority)

    def __call__(self, ctx: OnlineRLContext) -> Iterator[None]:
        parts = self.fetch(ctx)
        yield
        if parts is not None and ctx.train_output:
            self.store_priorities(parts, ctx.train_data, ctx.train_output)


_STOCK_FETCH = offpolicy_data_fetcher.fetch


def _require_drawn_order(parts: list[Batch], data: object) -> None:
    drawn = np.concatenate([part.arrays["index"] for part in parts])
    if isinstance(data, Batch) and not np.array_equal(data.arrays.get("index", drawn), drawn):
        raise PipelineError(
            "ctx.train_data no longer holds the drawn rows in their order, so priorities would go to the wrong ones. "
            "Change only their values, and for a second fetcher and trainer use OffPolicyLearner."
        )


def _share_out(pairs: Sequence[tuple[DequeBuffer, float]], size: int) -> tuple[list[DequeBuffer], list[int]]:
    """Split a batch among `(buffer, fraction)` pairs, leaving out the buffers that get no row."""
    are_pairs = all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Real) for pair in pairs)
    if not are_pairs or any(share < 0 for _, share in pairs) or not sum(share for _, share in pairs) > 0:
        raise PipelineError("Give several buffers with their shares of a batch, as in [(fresh, 0.75), (expert, 0.25)].")
    shares = np.cumsum([0, *(share for _, share in pairs)])
    sizes = np.diff(np.rint(size * shares / shares[-1])).astype(int).tolist()
    return [pair[0] for pair, rows in zip(pairs, sizes, strict=True) if rows], [rows for rows in sizes if rows]


def _join(parts: list[Batch]) -> Batch:
    if any("priority_IS" in part for part in parts):
        for part in parts:
            part.arrays.setdefault("priority_IS", np.ones(len(part), np.float32))
    shared = [key for key in parts[0].arrays if all(key in part for part in parts)]
    return Batch.concatenate([Batch.wrap({key: part.arrays[key] for key in shared}) for part in parts])


class buffer_saver(Middleware):
    """Saves the replay buffer every `every_envstep` env steps, for `DequeBuffer.load_data`.

    The file is `<exp_name>/replaybuffer/data_envstep_<n>.pt`. With `replace`, each save overwrites `data_latest.pt`.
    """

    role = Role.LEARNER
    reads = ("env_step",)
    state = ("saved_at",)

    def __init__(
        self, cfg: CompleteConfig, buffer_: DequeBuffer, every_envstep: int = 1000, replace: bool = False
    ) -> None:
        self.buffer, self.folder = _require_buffer(self, buffer_), anchored(cfg.exp_name) / "replaybuffer"
        self._cfg, self._written = cfg, set[str]()
        self.every, self.replace, self.saved_at = require_interval(self, "every_envstep", every_envstep), replace, 0

    def __call__(self, ctx: OnlineRLContext) -> None:
        if is_due(ctx.env_step, self.saved_at, self.every):
            name = "data_latest.pt" if self.replace else f"data_envstep_{ctx.env_step}.pt"
            path = in_this_run(self.folder / name)
            if name not in self._written and not self._cfg.get("runtime", {}).get("resume") and path.exists():
                logger.warning("%s is not from this run, so it is kept as %s.", path, set_aside(path).name)
            write_in_run(self.folder / name, self.buffer.save_data)
            self._written.add(name)
            self.saved_at = ctx.env_step
