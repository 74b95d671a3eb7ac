"""Fitted Q evaluation: choosing its rows and its number of updates, and reporting the estimate."""

import math

import numpy as np
import torch

from ding_like.config.checks.section import validate_part
from ding_like.config.schema import Schedule
from ding_like.config.schema.ope import FQEConfig
from ding_like.data.datasets import Dataset
from ding_like.data.datasets.in_memory import InMemory
from ding_like.ope.estimate import Estimate, discount_for, log_warnings
from ding_like.ope.fqe_learner import AnchoredFQELearner
from ding_like.ope.problem import OPEProblem, TargetPolicy, require_rewards
from ding_like.policy.preprocessing import Preprocessor, encoded_obs_shape
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream
from ding_like.utils.tree import ArrayTree, tree_leaves, tree_map

_UPDATES_PER_BACKUP, _FEWEST_UPDATES, _MOST_UPDATES = 10, 2000, 50_000
_UPDATES_TO_FOLLOW = 4
"""With fewer for each backup, the critics fall behind their targets."""
_AIMED_TAIL, _TOLERATED_TAIL = 0.01, 0.05
"""The share of the discounted future that the backups do not reach."""
_ROWS, _PLANNED_ROWS, _STARTS, _CHECKED_ROWS = 200_000, 1000, 10_000, 8192
_MOST_NUMBERS = 2**25
"""In a sample's encoded observations."""


def fqe(
    policy: TargetPolicy,
    dataset: Dataset | InMemory,
    *,
    discount: float | None = None,
    seed: int = 0,
    **settings: object,
) -> Estimate:
    """Estimate a policy's value by fitted Q evaluation: train critics for it on the logged transitions.

    Any observations will do, with or without an action mask. Images are read as flat vectors.

    Args:
        policy: What `load_policy` returns, a `Policy` or one of its views, or a function from a batch of raw
            observations to the env's actions. A function receives NumPy arrays, and an `nn.Module` tensors.
        dataset: Anything that `as_dataset` takes.
        discount: By default the policy's own, or 0.99 for a function.
        seed: Seeds the estimator.
        **settings: Keys of the config's `ope.fqe` section, such as `updates`.

    ### How it works

    The horizon is the number of steps that hold 99% of the discounted future. Each update of the target networks looks
    one step further. By default FQE takes 2,000 to 50,000 updates, with at most 10 between two target updates, and uses
    a smaller sample for wide observations. It warns if its settings cannot reach 95% of the discounted future.

    The critics learn a state's value separately from the gain of departing from the policy's action. That way no backup
    depends on an action that the data lacks.

    With Box actions, FQE learns mostly from rows whose action is near the policy's. It draws a row in proportion to
    `1 / (0.1 + d²)`, where `d²` is the mean squared difference of the two actions, divided by the logged actions'
    variance. The draw ignores a row's outcome, so random rewards and transitions add no bias. With Discrete actions,
    rows are drawn uniformly.

    The estimate can be far off for a policy that comes to rest where the data is thin, because the error of that one
    step repeats over the whole horizon.
    """
    chosen, problem = validate_part(FQEConfig, settings, ("ope", "fqe")), OPEProblem(policy, dataset)
    return log_warnings(estimate_by_fqe(problem, chosen, discount_for(problem, discount), seed))


def estimate_by_fqe(
    problem: OPEProblem,
    settings: FQEConfig,
    discount: float,
    seed: int,
    budget: float = math.inf,
    eagerly: bool = False,
) -> Estimate:
    """A `budget` of updates lowers the settings that were left out."""
    require_rewards(problem.dataset)
    updates, period, warnings = _plan(settings, discount, backups_needed(problem.dataset, discount), budget)
    rng = random_stream(seed, "evaluator", "fqe")
    with isolated_randomness(derive_seed(seed, "evaluator", "fqe_globals")):
        most_rows = settings.max_rows or (_ROWS if not problem.plans else int(np.clip(budget / 5, 32, _PLANNED_ROWS)))
        data, starts = _sample(problem, most_rows, discount, rng)
        learner = AnchoredFQELearner(
            data["obs"].shape[1],
            problem.actions.size,
            discrete=problem.discrete,
            hidden_size_list=settings.hidden_size_list,
            members=settings.members,
            learning_rate=Schedule(type="cosine", start=settings.learning_rate, end=0, decay=updates),
            weight_decay=settings.weight_decay,
            target_period=period,
            target_rate=settings.target_rate,
            discount=discount,
            layer_norm=True,
        )
    rows = len(data["reward"])
    learner.observe(data)
    edges = learner.row_probabilities(data).cumsum()[:-1]
    if not eagerly:
        learner.compile_for(updates)
    with learner.fewer_threads(settings.batch_size):
        learner.fit(data, updates, lambda steps: edges.searchsorted(rng.random((steps, settings.batch_size)), "right"))

    values = learner.state_values(starts).double().mean(1)
    checked = rng.permutation(rows)[:_CHECKED_ROWS]
    diagnostics = {
        "spread": float(values.max() - values.min()),
        "td_error": learner.td_error({key: torch.from_numpy(column[checked]) for key, column in data.items()}),
        "action_distance": problem.distance(data["policy_action"], data["action"]),
        "starts": len(starts),
        "rows": rows,
        "updates": updates,
    }
    if problem.sees_images:
        warnings.append("FQE reads images as flat vectors, so its estimate is rough. Evaluate in an env if you can.")
    if problem.plans and settings.max_rows is None and rows < len(problem.dataset):
        warnings.append(
            f"Planning is slow, so FQE learns from only {rows:,} rows, and its estimate is rough. Raise "
            "ope.fqe.max_rows, or use the model-based estimate."
        )
    return Estimate(float(values.mean()), "fqe", discount, diagnostics, warnings)


def updates_needed(dataset: Dataset, discount: float) -> int:
    return _UPDATES_TO_FOLLOW * backups_needed(dataset, discount)


def backups_needed(dataset: Dataset, discount: float) -> int:
    """Each backup adds one step of the future."""
    if discount < 1:
        return math.ceil(math.log(_AIMED_TAIL) / math.log(discount)) if discount else 1
    if not dataset.columns["terminated"].any():
        raise ConfigError("No episode of the data terminates, so undiscounted values have no limit. Set ope.discount.")
    return int(dataset.episode_lengths.max())


def _plan(settings: FQEConfig, discount: float, backups: int, budget: float) -> tuple[int, int, list[str]]:
    """Return the number of updates, the target period, and a warning if they fall short of the horizon."""
    moves = math.ceil(backups / settings.target_rate)
    enough = max(moves * (settings.target_period or 1), _UPDATES_TO_FOLLOW * backups)
    usual = max(_UPDATES_PER_BACKUP * backups, _FEWEST_UPDATES, enough)
    updates = settings.updates or int(min(usual, max(budget, backups), _MOST_UPDATES))
    period = settings.target_period or max(1, min(updates // moves, _UPDATES_PER_BACKUP))
    taken = min(updates // period * settings.target_rate, updates / _UPDATES_TO_FOLLOW)
    if (discount**taken <= _TOLERATED_TAIL) if discount < 1 else (taken >= backups):
        return updates, period, []
    warning = (
        f"FQE's {updates:,} updates look only {taken:,.0f} steps ahead, but a discount of {discount:g} needs about "
        f"{backups:,}, so the estimate lacks later rewards. Raise ope.fqe.updates to {enough:,} or more, or lower "
        "ope.discount."
    )
    return updates, period, [warning]


def _sample(
    problem: OPEProblem, most_rows: int, discount: float, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return rows for the learner, and start states."""
    layout = problem.observations
    width = sum(int(np.prod(shape)) for shape in tree_leaves(encoded_obs_shape(layout)))
    preprocess, most_rows = Preprocessor(layout, width), max(1, min(most_rows, _MOST_NUMBERS // width))

    def encoded(obs: ArrayTree) -> np.ndarray:
        return preprocess(tree_map(torch.from_numpy, obs)).reshape(-1, width).numpy()

    batch = problem.feed.take(problem.sample_rows(most_rows, rng)).arrays
    data = {key: batch[key] for key in ("action", "reward")} | {key: encoded(batch[key]) for key in ("obs", "next_obs")}
    data["policy_action"] = problem.act(batch["obs"])
    data["terminated"] = batch["terminated"] | ~problem.can_act(batch["next_obs"])
    starts = problem.feed.take(problem.sample_starts(min(_STARTS, _MOST_NUMBERS // width), rng, discount)).arrays["obs"]
    return data, encoded(starts)
