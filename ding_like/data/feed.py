"""A dataset's rows in the form in which one policy takes them."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.config.tree import ConfigTree
from ding_like.data.buffer.sampling import transitions
from ding_like.data.datasets import Dataset
from ding_like.data.datasets.inferred_spaces import value_range
from ding_like.data.datasets.source import listed, named_leaves, spans
from ding_like.spaces import ActionSpec, BoxSpec, DiscreteSpec, Field, ObservationLayout, UnitBox, action_spec
from ding_like.utils.batch import Batch
from ding_like.utils.errors import DataError
from ding_like.utils.streams import derive_seed
from ding_like.utils.tree import tree_leaves, tree_map

logger = logging.getLogger("ding_like")

_MOST_CLIPPED = 0.5
"""With a larger share of the actions out of bounds, they are taken to be in other units."""


def split_rows(dataset: Dataset, cfg: ConfigTree) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that a config's run trains on, and those that it holds out."""
    return dataset.split(cfg.get("data", {}).get("holdout", 0.0), derive_seed(cfg.seed, "learner", "holdout"))


def origin_of(dataset: Dataset, gave_spaces: bool) -> dict[str, Any]:
    """Return what a policy must remember of its data, so that other data is read alike."""
    guessed = gave_spaces and dataset.guesses_actions
    return {"bounds_guessed": guessed} | {role: dataset.headers.get(role, []) for role in ("obs", "action")}


class Feed:
    """Gives observations as an env's are stored, and actions on the policy's scale. It refuses data that does not fit.

    The spaces are the policy's, and by default the dataset's own. `origin` is `origin_of` the data that the policy
    learned from, if any.
    """

    def __init__(
        self,
        dataset: Dataset,
        observation_space: Space | None = None,
        action_space: Space | None = None,
        origin: Mapping[str, Any] | None = None,
    ) -> None:
        _check_order(dataset, origin or {})
        self._clips = not (origin or {}).get("bounds_guessed")  # Such bounds limit the policy, not the env.
        self.dataset, self._ring = dataset, dataset.as_buffer()._ring
        self._observations = ObservationLayout(
            dataset.observation_space if observation_space is None else observation_space
        )
        self._actions = action_spec(_logged_in(dataset, dataset.action_space if action_space is None else action_space))
        self._is_bounded_box = isinstance(self._actions, BoxSpec) and self._actions.bounded
        self._row_bytes = sum(leaf[:1].nbytes for leaf in tree_leaves(dataset.columns))
        self._check_observations()
        self._check_actions()

    def take(
        self,
        rows: np.ndarray,
        nstep: int = 1,
        gamma: float = 0.99,
        ignore_done: bool = False,
        next_action: bool = False,
    ) -> Batch:
        """Return copies of some rows, as a buffer's `draw` does.

        `next_action` adds that column and `has_next_action`, which is false at an episode's last row. If
        the data lacks the observations after terminal steps, `has_next_obs` is false on those.
        """
        rows, ring = np.asarray(rows, np.int64), self._ring
        columns = transitions(ring, rows, nstep, gamma, ignore_done, ring.columns)
        columns["action"] = self._on_policy_scale(columns["action"])
        for name in ("obs", "next_obs"):
            columns[name] = tree_map(_stored_as, self._observations.fields, columns[name])
        if not self.dataset.has_terminal_obs:
            columns["has_next_obs"] = ~columns["terminated"]
        if next_action:
            following = ring.links.successor.take(rows)
            columns["next_action"] = self._on_policy_scale(ring.columns["action"].take(following, 0))
            columns["has_next_action"] = following != rows
        return Batch.wrap(columns)

    def chunks(self, rows: np.ndarray) -> Iterator[Batch]:
        """Yield all of `rows`, in batches that fit into memory."""
        return (self.take(rows[span]) for span in spans(len(rows), self._row_bytes))

    def _on_policy_scale(self, action: np.ndarray) -> np.ndarray:
        action = self._actions.from_env(action)
        return action.clip(-1, 1) if self._clips and self._is_bounded_box else action

    def _check_observations(self) -> None:
        layout, columns = self._observations, self.dataset.columns
        wanted, found = (dict(named_leaves(tree, "obs")) for tree in (layout.fields, columns["obs"]))
        if wanted.keys() != found.keys() or any(
            np.squeeze(found[name][0]).shape != np.empty(field.shape, bool).squeeze().shape
            for name, field in wanted.items()
        ):
            shapes = ", ".join(f"{name} of shape {leaf.shape[1:]}" for name, leaf in found.items())
            raise DataError(
                f"The data has {shapes}, but the policy observes {layout.space}. Use the env that the data is from, "
                "or choose the columns with data.columns.obs."
            )
        for side in ("obs", "next_obs"):
            tree_map(self._check_integers, layout.fields, columns[side])

    def _check_integers(self, field: Field, column: np.ndarray) -> None:
        if field.dtype.kind == "f" or (column.dtype == field.dtype and not field.limits):
            return
        for span in spans(len(column), column[:1].nbytes):
            values = column[span].reshape(-1, *field.shape)
            wrong = _stored_as(field, values) != values
            if field.limits:
                wrong |= (values < field.limits[0]) | (values > field.limits[1])
            if wrong.any():
                raise DataError(
                    f"Row {span.start + np.argwhere(wrong)[0][0]} of the data has {field.name} {values[wrong][0]:g}, "
                    f"which is outside {field.space}. Use the env that the data is from."
                )

    def _check_actions(self) -> None:
        layout, column = self._actions, self.dataset.columns["action"]
        if not isinstance(layout, DiscreteSpec | BoxSpec) or column[0].size != layout.entries:
            raise DataError(
                f"The data's actions are in {self.dataset.action_space}, but the policy acts in {layout.space}. Use "
                "the env that the data is from, or choose the columns with data.columns.action."
            )
        outside = 0
        for span in spans(len(column), column[:1].nbytes):
            action = column[span].reshape(-1, layout.entries)
            if isinstance(layout, DiscreteSpec):
                self._check_choices(action[:, 0], span)
            elif self._clips:
                outside += count_outside(action, layout)
        if self._is_bounded_box and _seems_on_policy_scale(self.dataset, layout, outside):
            raise DataError(
                f"The data's actions all lie in [-1, 1], as a collector stores them, but the policy acts in "
                f"{layout.space}. Set data.action_units=unit if they are on the policy's scale, or "
                "data.action_units=env if they are in the env's units. In Python, load_dataset and as_dataset take "
                "action_units."
            )
        judge_outside(outside, len(column), layout, "the data")

    def _check_choices(self, action: np.ndarray, span: slice) -> None:
        layout = self._actions
        if (wrong := ~layout.contains(action)).any():
            raise DataError(
                f"Row {span.start + wrong.argmax()} of the data has the action {action[wrong][0]:g}, which is outside "
                f"{layout.space}. Use the env that the data is from."
            )
        obs = self.dataset.columns["obs"]
        if isinstance(obs, dict) and np.shape(obs.get("action_mask", 0))[1:] == (layout.size,):
            illegal = ~layout.is_legal(action, obs["action_mask"][span])
            if illegal.any():
                raise DataError(
                    f"Row {span.start + illegal.argmax()} of the data has an action that its action_mask forbids. "
                    "Log each mask with the observation before the action."
                )


def count_outside(actions: np.ndarray, layout: ActionSpec) -> int:
    """Count the rows [N, A] that leave a Box by more than rounding would."""
    slack = 1e-4 * layout.radius
    return int(((actions < layout.low - slack) | (actions > layout.high + slack)).any(1).sum())


def judge_outside(outside: int, rows: int, layout: ActionSpec, whose: str) -> None:
    share = f"{outside:,} of {whose}'s {rows:,} actions lie outside {layout.space}"
    if outside > _MOST_CLIPPED * rows:
        raise DataError(f"{share}. Give them in the env's own units, or use the env that the data is from.")
    if outside:
        logger.warning("%s. They are clipped, as the env would clip them.", share)


def _check_order(dataset: Dataset, origin: Mapping[str, Any]) -> None:
    for role in ("obs", "action"):
        learned, found = ([name.casefold() for name in side.get(role, ())] for side in (origin, dataset.headers))
        if learned != found and sorted(learned) == sorted(found):
            raise DataError(
                f"The policy learned its {role} in the order {listed(origin[role])}, but this data has "
                f"{listed(dataset.headers[role])}. List them in the first order in data.columns.{role}."
            )


def _logged_in(dataset: Dataset, space: Space) -> Space:
    """Under `act_scale` an env takes actions in [-1, 1]. A collector gives those; a log has the true ones."""
    if dataset.unit_actions and space is not dataset.action_space:
        return _policy_scale_of(space)
    if not isinstance(space, UnitBox):
        return space
    if dataset.declares_spaces:
        return space if dataset.action_space == space else space.bounds
    return space if dataset.from_collector else space.bounds


def _policy_scale_of(space: Space) -> Space:
    layout = action_spec(space)
    if not isinstance(box := layout.space, spaces.Box):
        return spaces.Discrete(layout.size) if isinstance(layout, DiscreteSpec) else space
    bounded = (box.bounded_below & box.bounded_above).ravel()
    return spaces.Box(np.where(bounded, -1, layout.low), np.where(bounded, 1, layout.high), dtype=np.float64)


def _seems_on_policy_scale(dataset: Dataset, layout: ActionSpec, outside: int) -> bool:
    """Whether a collector's actions fit [-1, 1] better than `layout`, which `outside` of them leave."""
    if not dataset.from_collector or dataset.unit_actions:
        return False
    if dataset.guesses_actions and dataset.action_space == layout.space:
        return False
    if not outside and (layout.low >= -1).all() and (layout.high <= 1).all():
        return False
    low, high = value_range(dataset.columns["action"])
    return bool((low >= -1).all() and (high <= 1).all())


def _stored_as(field: Field, leaf: np.ndarray) -> np.ndarray:
    return leaf.reshape(len(leaf), *field.shape).astype(field.dtype, copy=False)
