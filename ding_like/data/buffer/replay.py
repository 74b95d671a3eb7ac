"""The buffer as training sees it: batches in, batches out, and a state that resumes exactly."""

import functools
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from ding_like.data.buffer.device import DeviceMirror
from ding_like.data.buffer.images import OBSERVATIONS, images_in
from ding_like.data.buffer.meta import MetaTable
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.data.buffer.native import DrawPlan, NativeDraws
from ding_like.data.buffer.ring import Ring
from ding_like.data.buffer.sampling import InPlace, successive_draws, transitions, uniform_slots
from ding_like.data.buffer.sequences import SequenceSampler, Window
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, to_arrays, tree_map

if TYPE_CHECKING:
    from gymnasium import Space


class Replay:
    """The methods of `DequeBuffer` that deal in batches."""

    _native: NativeDraws | None = None

    def __init__(self, size: int, sliced: bool = False) -> None:
        is_number = isinstance(size, int | float | np.integer) and not isinstance(size, bool)
        if not (is_number and size >= 1 and size % 1 == 0):
            raise ConfigError(f"replay_buffer_size must be a whole number of transitions, 1 or more, not {size!r}.")
        self.size, self.sliced = int(size), sliced
        self.spaces: tuple[Space, Space] | None = None
        """The spaces of the env that fills the buffer. `as_dataset` converts the actions to its units."""
        self._ring, self._meta = Ring(self.size), MetaTable()
        self._priorities: PriorityExperienceReplay | None = None
        self._mirror: DeviceMirror | None = None
        self._sequences: SequenceSampler | None = None
        self._rng = np.random.default_rng(0)  # For `sample`, which is not handed one. The first push seeds it.

    def __len__(self) -> int:
        ring = self._ring
        return ring.filled - ring.holes

    @property
    def priorities(self) -> PriorityExperienceReplay | None:
        """The `PriorityExperienceReplay` given to `use`, if any."""
        return self._priorities

    @property
    def prioritised(self) -> bool:
        """Whether rows are sampled by priority."""
        return self._priorities is not None

    @property
    def weighted(self) -> bool:
        """Whether draws carry importance weights other than 1."""
        return self._priorities is not None and self._priorities.IS_weight

    @property
    def nbytes(self) -> int:
        """The bytes of all arrays at full capacity, known from the first push on. With images it is an estimate.

        Two small tables are not included. One has an entry for each push with `meta`. The other has an entry for each
        episode that awaits its next row. It keeps at least the newest 4,096, or as many as the latest push had rows,
        and at most twice that. A forgotten entry only shortens an n-step return.
        """
        return self._ring.nbytes + (self._priorities.tree.nbytes if self._priorities else 0)

    def use(self, middleware: PriorityExperienceReplay) -> Self:
        """Make the buffer prioritised. Rows that it holds already get priority 1."""
        if not isinstance(middleware, PriorityExperienceReplay):
            raise ConfigError(
                f"buffer.use takes only a PriorityExperienceReplay(buffer), not {middleware!r}. "
                "To change what is pushed or drawn, add a middleware to the task."
            )
        if middleware.buffer_id != id(self):
            raise ConfigError("This PriorityExperienceReplay was made for another buffer. Make one for each.")
        if self._priorities:
            raise ConfigError("The buffer is prioritised already. Call use(PriorityExperienceReplay(buffer)) once.")
        self._start_priorities(middleware)
        self._priorities = middleware
        return self

    def mirror_on(self, device: torch.device) -> None:
        """Keep a copy of the observations on `device`, from which `draw` gives them as tensors."""
        self._mirror = DeviceMirror(device)

    def draw_natively(self) -> None:
        """Let `draw` use compiled code where that is quicker. The batches are the same."""
        self._native = NativeDraws()

    def _start_priorities(self, priorities: PriorityExperienceReplay) -> None:
        priorities.reset(self.size)
        if self._ring.filled:
            priorities.add(slice(0, self._ring.filled))
            priorities.remove(np.flatnonzero(self._ring.deleted[: self._ring.filled]))

    def push_arrays(self, batch: Batch, meta: Mapping[str, Any] | None = None) -> None:
        """`push` for a batch whose leaves are NumPy arrays."""
        ring, count = self._ring, len(batch)
        if not count:
            return
        kept, priority = (None, None) if meta is None else self._split_meta(meta)
        start = ring.next_id
        if not start:
            self._seed_if_new()
        spans = ring.append(batch.arrays, count)
        if self._priorities:
            for span in spans:
                self._priorities.add(span)
                if priority is not None:
                    self._priorities.set(np.arange(span.start, span.stop), priority.repeat(span.stop - span.start))
        if kept:
            self._meta.spans.append((start, ring.next_id, kept))
        if self._meta.spans:
            self._meta.forget_before(ring.oldest_id)

    def _seed_if_new(self) -> None:
        """Follow `set_pkg_seed`, but without drawing from the global generator."""
        if not self._ring.next_id:
            copy = np.random.RandomState(0)
            copy.set_state(np.random.get_state())
            self._rng = np.random.default_rng(copy.randint(2**31 - 1, size=4))

    def _split_meta(self, meta: Mapping[str, Any]) -> tuple[dict[str, Any], np.ndarray | None]:
        """Return the entries to keep, and the checked priority if there is one for the tree."""
        kept = dict(meta)
        if not self._priorities:
            return kept, None
        kept.pop("priority_IS", None)
        if (given := kept.pop("priority", None)) is None:
            return kept, None
        priority = self._priorities.checked(given)
        if len(priority) != 1:
            raise ValueError(f"meta['priority'] must be one number, not {len(priority)}. Use update_priorities.")
        return kept, priority

    def draw(
        self, size: int, rng: np.random.Generator, nstep: int = 1, gamma: float = 0.99, ignore_done: bool = False
    ) -> Batch:
        """Sample `size` rows with replacement, and return a copy of them with these columns added.

        | Column | Type | Meaning |
        |---|---|---|
        | `discount` | float32 | `gamma ** steps`. 0 after termination, unless `ignore_done` |
        | `index` | int64 | The row's id, which the buffer never reuses |
        | `priority_IS` | float32 | The importance weight, if the buffer is prioritised |

        Each row covers up to `nstep` successive steps. `reward` is their discounted sum. `next_obs`, `terminated` and
        `truncated` come from the last step, and the other columns from the first. The TD target is `reward + discount *
        value(next_obs)`, however many steps there are.

        The pushed columns decide which row is the next step:

        | Columns | The next step |
        |---|---|
        | `env_data_id` and `episode_step` | A later row, in any push, with the same id and the next step number |
        | Only `env_data_id` | The next row pushed, if it has the same id |
        | No `env_data_id` | The next row pushed |

        The sum stops at a terminated or truncated row. It also stops if the next step has not arrived, was dropped or
        deleted, or was pushed before its predecessor.
        """
        ring = self._ring
        if ring.filled == ring.holes:
            raise ValueError("Cannot draw from an empty buffer. Push transitions first.")
        if size < 1 or nstep < 1:
            raise ValueError(f"size and nstep must be 1 or more, not {size} and {nstep}.")
        if rows := self._native_draw(size, rng, nstep, gamma, ignore_done):
            return Batch.wrap(rows)
        columns = ring.columns if self._mirror is None else self._mirror.columns_of(ring)
        if not self._priorities:
            return Batch.wrap(transitions(ring, uniform_slots(ring, size, rng), nstep, gamma, ignore_done, columns))
        slots, weights = self._priorities.draw(size, rng)
        rows = transitions(ring, slots, nstep, gamma, ignore_done, columns)
        rows["priority_IS"] = weights
        return Batch.wrap(rows)

    def _native_draw(self, *arguments: object) -> Columns | None:
        return plan.draw(self._ring) if (plan := self._native_plan(arguments)) else None

    def _native_plan(self, arguments: tuple[object, ...]) -> DrawPlan | None:
        ring = self._ring
        if self._native is None or self._priorities or self._mirror or ring.holes:
            return None
        return self._native[weakref.ref(ring), arguments]

    def draw_in_place(
        self, size: int, rng: np.random.Generator, nstep: int, gamma: float, ignore_done: bool
    ) -> tuple[Batch, Callable[[], None]] | None:
        """Internal: return a reusable batch, and a function that refills it as `draw` would.

        The function stays valid while the buffer changes only by `push`. Returns `None` without compiled sampling.
        """
        plan = self._native_plan((size, rng, nstep, gamma, ignore_done))
        return (Batch.wrap(plan.batch), functools.partial(plan.refill, self._ring)) if plan else None

    @property
    def draws_ahead(self) -> bool:
        """Internal: whether `draw_many` can replace `draw`. It cannot with priorities, images or a GPU copy."""
        is_plain = self._priorities is None and self._mirror is None and not images_in(self._ring.columns)
        return is_plain and self.draw == _STOCK_DRAW.__get__(self)

    def draw_many(
        self, draws: int, size: int, rng: np.random.Generator, nstep: int, gamma: float, ignore_done: bool
    ) -> tuple[Batch, Batch]:
        """Internal: sample `draws` batches at once. Return them joined, and the last one by itself.

        The joined batch has only the columns that an update reads. Its observations may be `Rows`, which are valid
        until the next push.
        """
        if rows := self._native_draw(draws * size, rng, nstep, gamma, ignore_done):
            return Batch.wrap(rows), Batch.wrap(tree_map(itemgetter(slice(-size, None)), rows))
        ring = self._ring
        slots, columns = successive_draws(ring, draws, size, rng), ring.columns
        read = {name: tree_map(InPlace, columns[name]) for name in OBSERVATIONS if name in columns}
        read |= {name: columns[name] for name in ("action", "reward", "terminated") if name in columns}
        return (
            Batch.wrap(transitions(ring, slots, nstep, gamma, ignore_done, read)),
            Batch.wrap(transitions(ring, slots[-size:], nstep, gamma, ignore_done, columns)),
        )

    def draw_sequences(
        self,
        size: int,
        rng: np.random.Generator,
        window: Window,
        gamma: float = 0.99,
        ignore_done: bool = False,
        sliced: bool = False,
    ) -> Batch:
        """Return `size` sequences of `window.steps` rows, one after another. None leaves its episode.

        Where the episode or the data has not begun or has ended, the nearest row repeats and `valid` is false.
        `in_loss` marks the steps to learn from, which begin at `window.burn_in`; if this call or the buffer is
        `sliced`, at a multiple of `window.length` in the episode. The other columns are those of a one-step `draw`.
        """
        ring = self._ring
        if ring.filled == ring.holes:
            raise ValueError("Cannot draw from an empty buffer. Push transitions first.")
        if size < 1 or window.length < 1 or min(window) < 0:
            raise ValueError(f"size and length must be 1 or more, and no part negative, but are {size} and {window}.")
        if self._sequences is None or self._sequences.ring is not ring:
            self._sequences = SequenceSampler(ring)
        columns = ring.columns if self._mirror is None else self._mirror.columns_of(ring)
        slots, weights = (
            self._priorities.draw(size, rng) if self._priorities else (uniform_slots(ring, size, rng), None)
        )
        rows = self._sequences.around(slots, window, sliced or self.sliced, rng, columns)
        rows["discount"] = np.full(size * window.steps, gamma, np.float32)
        if not ignore_done and "terminated" in rows:
            rows["discount"][rows["terminated"]] = 0.0
        if weights is not None:
            rows["priority_IS"] = weights.repeat(window.steps)
        return Batch.wrap(rows)

    def update_priorities(self, index: ArrayLike, priority: ArrayLike) -> None:
        """Set the priorities of sampled rows to the absolute values of `priority`. `index` is the sample's column.

        Rows that are gone are skipped, and the last of any duplicates wins. NaN or infinity raises an error and changes
        nothing. On a plain buffer, this does nothing.
        """
        if not self._priorities:
            return
        ids, values = to_arrays(index).ravel(), self._priorities.checked(priority)
        if len(ids) != len(values):
            raise ValueError(f"Got {len(values)} priorities for {len(ids)} rows. Give one for each entry of `index`.")
        if len(ids) and ids.dtype.kind not in "iu":
            raise ValueError(f"index must be the integer column 'index' of a draw, but has type {ids.dtype}.")
        slots, present = self._ring.locate(ids.astype(np.int64, copy=False))
        self._priorities.set(slots, values[present])

    def clear(self) -> None:
        """Drop every row and free the columns. The next push may bring other ones."""
        self._ring, self._meta, self._sequences = Ring(self.size, self._ring.next_id), MetaTable(), None
        if self._priorities:
            self._priorities.reset(self.size)

    def state_dict(self) -> State:
        """Return the state for an exact resume. The arrays are views, so save them before the buffer next changes."""
        return {
            "ring": self._ring.state_dict(),
            "priorities": self._priorities.state(self._ring.filled) if self._priorities else None,
            "meta": list(self._meta.spans),
            "rng": self._rng.bit_generator.state,
        }

    def load_state_dict(self, state: State) -> None:
        """Become an exact copy of the buffer that `state` came from, so that later samples are identical.

        Unfinished episodes and the annealing of beta continue. Priorities are converted if alpha differs.

        Raises:
            CheckpointError: If the capacity differs, or only one of the two buffers is prioritised. Nothing changes
                then. `load_data` accepts both cases.
        """
        with refusing_damage("The replay buffer's state"):
            saved = saved_ring(state)
            if saved.size != self.size:
                raise CheckpointError(
                    f"The saved buffer has replay_buffer_size {saved.size}, but this one has {self.size}. "
                    f"Set it to {saved.size} to resume."
                )
            if (was_prioritised := state["priorities"] is not None) != self.prioritised:
                raise CheckpointError(
                    f"The saved buffer is {'' if was_prioritised else 'not '}prioritised, unlike this one. "
                    f"Set policy.priority={str(was_prioritised).lower()} to resume; in a script, "
                    f"{'add' if was_prioritised else 'remove'} buffer.use(PriorityExperienceReplay(buffer))."
                )
            ring, meta, rng = saved.copy(), MetaTable(state["meta"]), np.random.default_rng(0)
            rng.bit_generator.state = state["rng"]
            if self._priorities:
                self._priorities.restore(state["priorities"], self.size)
        self._ring, self._meta, self._rng = ring, meta, rng


_STOCK_DRAW = Replay.draw


def saved_ring(state: State) -> Ring:
    """Return a view of the rows in a buffer's state, after checking that its priorities belong to them."""
    ring = Ring.view_of(state["ring"])
    if state["priorities"] is not None and not np.array_equal(state["priorities"]["masses"] == 0, ring.deleted):
        raise ValueError("the priorities do not match the rows")
    return ring


@contextmanager
def refusing_damage(what: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(f"{what} is incomplete or damaged ({error!r}). Load an earlier copy.") from error
