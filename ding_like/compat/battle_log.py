"""The serial collector's statistics, as text and for TensorBoard."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ding_like.framework.experiment import in_this_run
from ding_like.paths import anchored
from ding_like.utils.errors import EnvError


class ScalarWriter(Protocol):
    def add_scalar(self, tag: str, value: float, step: int, /) -> object: ...
    def flush(self) -> object: ...


class BattleLog:
    def __init__(self, exp_name: str, name: str, writer: ScalarWriter | None, every: int) -> None:
        self._folder, self._name, self._every = anchored(Path(exp_name, "log", name)), name, every
        self._writer: Any = writer
        self._owns_writer, self._needs_flush = writer is None, True
        self.clear()

    def clear(self) -> None:
        self._returns: list[list[float]] = []
        self._steps, self._seconds, self._reported_at = 0, 0.0, 0
        self._total_episodes, self._total_seconds = 0, 0.0

    def add_episode(self, steps: int, seconds: float, infos: Sequence[Mapping[str, Any]]) -> None:
        if lacking := [player for player, info in enumerate(infos) if "eval_episode_return" not in info]:
            raise EnvError(f"The final info of player {lacking[0]} lacks 'eval_episode_return'. Put its return there.")
        self._returns.append([np.asarray(info["eval_episode_return"], np.float64).item() for info in infos])
        self._steps, self._seconds = self._steps + steps, self._seconds + seconds
        self._total_episodes, self._total_seconds = self._total_episodes + 1, self._total_seconds + seconds

    def report(self, train_iter: int, envstep: int) -> None:
        if train_iter - self._reported_at < self._every or not self._returns:
            return
        figures = self._figures(envstep)
        self._returns, self._steps, self._seconds, self._reported_at = [], 0, 0.0, train_iter
        text = f"train_iter {train_iter}: " + ", ".join(f"{key} {value:.6g}" for key, value in figures.items())
        logging.getLogger("ding_like").info("%s at %s", self._name, text)
        folder = in_this_run(self._folder)
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / f"{self._name}_logger.txt").open("a", encoding="utf-8") as file:
            file.write(text + "\n")
        if self._owns_writer and self._writer is not None and self._writer.log_dir != str(folder):
            self.close()  # The run's folder has moved.
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter  # Slow to import.

            self._writer = SummaryWriter(str(folder))
        self._needs_flush = True
        for key, value in figures.items():
            self._writer.add_scalar(f"{self._name}_iter/{key}", value, train_iter)
            if key != "total_envstep_count":
                self._writer.add_scalar(f"{self._name}_step/{key}", value, envstep)

    def _figures(self, envstep: int) -> dict[str, float]:
        episodes, rate = len(self._returns), 1 / self._seconds if self._seconds > 0 else 0.0
        figures = {
            "episode_count": episodes,
            "envstep_count": self._steps,
            "avg_envstep_per_episode": self._steps / episodes,
            "avg_envstep_per_sec": self._steps * rate,
            "avg_episode_per_sec": episodes * rate,
            "collect_time": self._seconds,
            "total_envstep_count": envstep,
            "total_episode_count": self._total_episodes,
            "total_duration": self._total_seconds,
        }
        for player, returns in enumerate(np.transpose(self._returns)):
            figures |= {
                f"reward{player}_{name}": float(getattr(returns, name)()) for name in ("mean", "std", "max", "min")
            }
        return figures

    def close(self) -> None:
        if self._writer is not None and self._needs_flush:
            self._needs_flush = False
            self._writer.flush()
            if self._owns_writer:
                self._writer.close()
                self._writer = None
