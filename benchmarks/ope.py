"""How well estimates from data rank policies: `python benchmarks/ope.py [--seeds 0-2] [--set KEY=VALUE]...`

The policies are 8 evenly spaced checkpoints of one SAC run on Pendulum, and the data is 80% random and 20% expert. A
figure is Spearman's rank correlation between the estimates and the mean returns of 1,000 episodes. `--set` takes
settings under `ope`.

The data has 50,000 steps, and FQE's target is a correlation of 0.8. Five to seven of the checkpoints succeed, with
returns within 12 of each other. FQE's errors exceed most of those differences, so their order is partly chance. FQE's
way of drawing rows was chosen on seeds 10 and 12, where the correlations were 0.90 and 0.60. The model's rollouts have
200 or 20 steps, and 20 are too few for a swing-up to pay.
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import torch
from harness import print_table
from learning import seed_range
from offline_data import mixed_pendulum, sac_checkpoints, true_return

from ding_like import load_policy
from ding_like.config.files.overrides import parse_overrides
from ding_like.config.keys import SchemaKeys
from ding_like.config.schema.ope import OpeConfig
from ding_like.data import Dataset, load_dataset
from ding_like.ope import fqe
from ding_like.ope.estimate import discount_for
from ding_like.ope.model_based import ModelBasedEstimator
from ding_like.ope.problem import OPEProblem

TARGET = 0.8


def by_fqe(checkpoints: list[Path], data: Dataset, settings: OpeConfig, seed: int) -> list[float]:
    own = settings.fqe.model_dump()
    return [fqe(load_policy(each), data, discount=settings.discount, seed=seed, **own).value for each in checkpoints]


def by_model(checkpoints: list[Path], data: Dataset, settings: OpeConfig, seed: int) -> list[float]:
    """What `mb_ope` gives for each, but the model is fitted only once."""
    subjects, values = [OPEProblem(load_policy(each), data) for each in checkpoints], []
    world = ModelBasedEstimator(subjects[0], settings.model_based, seed)
    for problem in subjects:
        world.problem = problem
        values.append(world.estimate(discount_for(problem, settings.discount)).value)
    return values


def by_rollouts(steps: int, checkpoints: list[Path], data: Dataset, settings: OpeConfig, seed: int) -> list[float]:
    chosen = settings.model_based.model_copy(update={"episode_steps": steps})
    return by_model(checkpoints, data, settings.model_copy(update={"model_based": chosen}), seed)


METHODS = {"fqe": by_fqe, "model_based": by_model}
METHODS |= {f"model_based_{steps}_steps": partial(by_rollouts, steps) for steps in (20, 200)}


def rank_correlation(first: list[float], second: list[float]) -> float:
    """Equal values share their mean rank."""
    ranks = [np.sign(np.subtract.outer(each, each)).sum(1) for each in (first, second)]
    return float(np.corrcoef(ranks)[0, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-2", help="a range, ends included")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--only", choices=list(METHODS))
    parser.add_argument("--sac-updates", type=int, help="the length of the SAC run, if not the usual one")
    options = parser.parse_args()
    settings = OpeConfig(**parse_overrides(options.overrides, SchemaKeys().text).get("ope", {}))
    torch.set_num_threads(1)
    data = load_dataset(mixed_pendulum())
    found: dict[str, list[float]] = {name: [] for name in METHODS if options.only in (None, name)}
    for seed in seed_range(options.seeds):
        checkpoints = sac_checkpoints(seed, *filter(None, [options.sac_updates]))
        rows = {"True return": [true_return(each, seed=seed) for each in checkpoints]}
        for name, correlations in found.items():
            rows[name] = METHODS[name](checkpoints, data, settings, seed)
            correlations.append(rank_correlation(rows[name], rows["True return"]))
        header = [f"Seed {seed}", *(each.name.split(".")[0].removeprefix("iteration_") for each in checkpoints)]
        print_table(header, ([name, *(f"{value:.1f}" for value in row)] for name, row in rows.items()))
    print_table(
        ["Method", f"Median rank correlation (FQE's target: {TARGET})", f"Seeds {options.seeds}"],
        ([name, f"{statistics.median(row):.2f}", ", ".join(f"{x:.2f}" for x in row)] for name, row in found.items()),
    )


if __name__ == "__main__":
    main()
