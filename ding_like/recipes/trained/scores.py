"""The result of playing some episodes, and how it differs from a baseline's on the same ones."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from ding_like.config.schema.best import RETURN
from ding_like.envs.core.measures import measure_columns, measure_statistics
from ding_like.envs.core.step import Episode
from ding_like.framework.metrics import finite_or_none
from ding_like.utils.errors import did_you_mean


def t_quantile(degrees: int, share: float = 0.95) -> float:
    """Return the t between whose negative and itself Student's distribution has `share` of its mass."""
    # With t = sqrt(degrees) * tan(angle), the density is cos(angle) ** (degrees - 1), on a finite range.
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.append(0, np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1)))
    return math.sqrt(degrees) * math.tan(np.interp(share * mass[-1], mass, edges))


class Difference(NamedTuple):
    """The mean difference from a baseline over paired episodes, with its 95% t interval from `low` to `high`.

    The interval covers the luck of the episodes, and not that of training. With one episode, both ends are NaN.
    """

    mean: float
    low: float
    high: float

    @classmethod
    def between(cls, ours: np.ndarray, theirs: np.ndarray) -> Self:
        gaps = (ours - theirs)[~np.isnan(ours - theirs)]
        mean = float(gaps.mean()) if len(gaps) else math.nan
        reach = t_quantile(len(gaps) - 1) * gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 1 else math.nan
        return cls(mean, mean - float(reach), mean + float(reach))

    @property
    def span(self) -> str:
        """The interval as text."""
        return "" if math.isnan(self.low) else f"{_number(self.low, '+')} to {_number(self.high, '+')}"

    def __str__(self) -> str:
        return _number(self.mean, "+") + (f" (95% interval {self.span})" if self.span else "")


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """The result of an evaluation. Print it to see a table.

    `return_mean`, `return_std`, `return_min` and `return_max` are attributes. Each of `env.info_keys` adds four more,
    such as `cost_mean`. An episode that never reported a metric is left out of that metric's statistics.
    """

    measures: Mapping[str, np.ndarray]
    """For `return` and each other measure, a value for each episode. A baseline's episodes are in the same order."""
    lengths: np.ndarray
    """The number of steps in each episode."""
    cut_episodes: int = 0
    """How many episodes were ended by `env.max_eval_episode_steps`."""
    name: str = "policy"
    baseline: "Scores | None" = None
    """The baseline's scores on the same episodes, if there is one."""
    same_starts: bool = field(default=True, kw_only=True)
    """False if an episode began with another observation than the baseline's did."""
    replaced_episodes: int = field(default=0, kw_only=True)
    """How many episodes were played with another seed, because the env kept failing with their own."""

    @classmethod
    def of(cls, episodes: Sequence[Episode], cut: int, name: str, replaced: int = 0) -> Self:
        """Build the scores from finished episodes."""
        # The order in which episodes end depends on the actor. Each env's own order does not.
        episodes = sorted(episodes, key=lambda episode: episode.env)
        measures = {RETURN: np.array([episode.return_ for episode in episodes])}
        measures |= measure_columns([episode.measures for episode in episodes])
        return cls(measures, np.array([episode.length for episode in episodes]), cut, name, replaced_episodes=replaced)

    @property
    def returns(self) -> np.ndarray:
        """The return of each episode."""
        return self.measures[RETURN]

    @property
    def episodes(self) -> int:
        """The number of episodes."""
        return len(self.lengths)

    @property
    def difference(self) -> dict[str, Difference]:
        """For each measure, how it differs from the baseline's. Empty without a baseline."""
        theirs = {} if self.baseline is None else self.baseline.measures
        return {key: Difference.between(ours, theirs[key]) for key, ours in self.measures.items() if key in theirs}

    def statistics(self) -> dict[str, float]:
        """Return `return_mean`, `cost_max` and the rest, by name."""
        return measure_statistics({key: np.sort(values) for key, values in self.measures.items()})

    def as_dict(self) -> dict[str, object]:
        """Return the figures that `ding-like eval --json` prints."""
        figures: dict[str, object] = {name: finite_or_none(value) for name, value in self.statistics().items()}
        figures |= {"episodes": self.episodes, "cut_episodes": self.cut_episodes}
        if self.replaced_episodes:
            figures["replaced_episodes"] = self.replaced_episodes
        if self.baseline is not None:
            figures["baseline"] = {"name": self.baseline.name} | self.baseline.as_dict()
            figures["difference"] = {
                key: {name: finite_or_none(value) for name, value in each._asdict().items()}
                for key, each in self.difference.items()
            }
            figures["same_starts"] = self.same_starts
        return figures

    def __getattr__(self, name: str) -> float:
        known = self.statistics() if "measures" in vars(self) else {}  # A copy is asked before it is filled.
        if name not in known:
            hint = did_you_mean(name, known)
            raise AttributeError(f"The scores have no '{name}'.{hint} A key of `info` needs an entry in env.info_keys.")
        return known[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.statistics()]

    def describe(self, where: str = "") -> str:
        """Return a summary line that ends with `where`, and a table if there are more metrics or a baseline."""
        cut = f", {self.cut_episodes} of them cut at the step cap" if self.cut_episodes else ""
        lines = [f"Return {self.return_mean:.2f} +/- {self.return_std:.2f} over {self.episodes} episodes{cut}{where}"]
        if self.baseline is not None or len(self.measures) > 1:
            columns = [[cell.ljust(max(map(len, column))) for cell in column] for column in self._columns()]
            lines += ["", *("  ".join(row).rstrip() for row in zip(*columns, strict=True))]
        if self.baseline is not None and self.baseline.cut_episodes:
            lines += ["", f"{self.baseline.cut_episodes} of the baseline's episodes were cut at the step cap."]
        for scores in filter(None, (self, self.baseline)):
            if count := scores.replaced_episodes:
                lines += [
                    "",
                    f"The env kept failing in {count} episodes of {scores.name}, so other seeds were used.",
                ]
        if not self.same_starts:
            lines += [
                "",
                "The two started some episodes differently, so the intervals are wider than they need be. Let the "
                "env draw from self.np_random, which reset(seed=...) seeds. If it is batched, use an env for "
                "each episode.",
            ]
        return "\n".join(lines)

    def _columns(self) -> Iterator[list[str]]:
        keys = list(self.measures)
        yield ["", *keys]
        for scores in filter(None, (self, self.baseline)):
            known = scores.statistics()
            cells = ((known.get(f"{key}_mean", math.nan), known.get(f"{key}_std", math.nan)) for key in keys)
            yield [scores.name, *("-" if math.isnan(m) else f"{_number(m)} +/- {_number(s)}" for m, s in cells)]
        if differences := self.difference:
            gaps = [differences.get(key, Difference(*[math.nan] * 3)) for key in keys]
            yield ["difference", *(_number(gap.mean, "+") for gap in gaps)]
            if any(gap.span for gap in gaps):
                yield ["95% interval", *(gap.span for gap in gaps)]

    def __repr__(self) -> str:
        return self.describe()


def _number(value: float, sign: str = "") -> str:
    return "-" if math.isnan(value) else f"{value:{sign},.0f}" if abs(value) >= 1e4 else f"{value:{sign}.4g}"
