"""`Agent`: one algorithm with its settings, its policy and its run."""

import copy
import logging
import math
import numbers
import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from numpy.typing import ArrayLike
from torch import nn

import ding_like
from ding_like.api import saving
from ding_like.api.best import best_of
from ding_like.api.loaded import LoadedTraining
from ding_like.api.sb3_arguments import EVALUATE, LEARN, PREDICT, explaining
from ding_like.api.settings import Settings
from ding_like.api.stages import Stages
from ding_like.api.training import Counter, Training
from ding_like.config.files.overrides import Overrides
from ding_like.config.files.sources import open_source
from ding_like.config.spellings import overrides_from_keywords
from ding_like.config.tree import CompleteConfig, copy_tree, lookup
from ding_like.framework.declarations import AnyMiddleware, name_of, require_middleware
from ding_like.paths import anchored, from_here
from ding_like.policy import Policy
from ding_like.recipes import Entry
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.utils.errors import ConfigError, PipelineError, did_you_mean
from ding_like.utils.streams import random_stream

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ding_like.api.history import History
    from ding_like.api.predicting import Predictor
    from ding_like.recipes.trained.acting import Actor
    from ding_like.recipes.trained.scores import Scores
    from ding_like.recipes.trained.wrappers import Faces

PathLike = str | os.PathLike[str]
Callback = AnyMiddleware | Sequence[AnyMiddleware] | None

logger = logging.getLogger("ding_like")

_SECONDS_TO_INTERRUPT_AGAIN = 5.0
_UNITS = {"env_step": "env steps", "train_iter": "updates"}


class Agent:
    """What the classes of all algorithms share. It sees observations, and gives actions, as its env does."""

    algorithm: ClassVar[str]
    counter: ClassVar[Counter]
    """What `learn` counts."""
    _interrupted_at = -math.inf

    def __init__(self, training: Training, faces: "Faces | None" = "wrapped") -> None:
        self._training, self._faces = training, faces
        self._middleware: dict[str, Entry] = {}
        self._used_before: Sequence[str] = ()
        self._predictor: Predictor | None = None

    @classmethod
    def around(cls, training: Training, faces: "Faces | None" = "wrapped", used: Sequence[str] = ()) -> Self:
        """Return an agent for a run that is set up already, and has so far had the middleware named in `used`."""
        Agent.__init__(agent := cls.__new__(cls), training, faces)
        agent._used_before = used
        return agent

    # What it has.

    @property
    def policy(self) -> Policy:
        """The networks, as a torch module. Weights that you change or freeze between two `learn` calls stay so."""
        return self._training.policy

    @property
    def config(self) -> CompleteConfig:
        """A copy of the complete settings."""
        return CompleteConfig(copy_tree(self._training.cfg))

    @property
    def folder(self) -> Path | None:
        """The run's folder, which the commands take. The first `learn` makes it."""
        return self._training.logs

    @property
    def env_step(self) -> int:
        return self._training.counts["env_step"]

    @property
    def train_iter(self) -> int:
        """The number of updates so far."""
        return self._training.counts["train_iter"]

    @property
    def stop_reason(self) -> str | None:
        """Why the latest `learn` ended, such as "max_env_step", "stop_value" or "interrupted"."""
        return self._training.stop_reason

    @property
    def history(self) -> "History":
        """The logs as arrays: `history["episode"]["episode_return"]`, and likewise for "eval", "train" and "info"."""
        from ding_like.api.history import read_history

        return read_history(self._training.flushed_logs())

    @property
    def best(self) -> Self:
        """A second agent, with the policy of the best evaluation so far."""
        return self.around(best_of(self._training), self._faces, self._middleware_names)

    def __repr__(self) -> str:
        where = "" if self.folder is None else f", in {self.folder}"
        return f"<{type(self).__name__} after {self._training.counts[self.counter]:,} {_UNITS[self.counter]}{where}>"

    # Training.

    @property
    def pipeline(self) -> Stages:
        """The stages that `learn` runs, in order. Print it."""
        with self._training.unopened([*self._middleware.values()]) as pipeline:
            return Stages(pipeline)

    def use(
        self, middleware: AnyMiddleware, *, after: str | None = None, before: str | None = None, name: str | None = None
    ) -> Self:
        """Add a middleware to every later `learn`, next to a stage of `pipeline`. By default it follows the learner."""
        entry = _entry(middleware, after, before, name)
        if (name := name or name_of(middleware)) in self._middleware:
            raise PipelineError(
                f"The agent already uses {name}. Give this one a name=, or call remove({name!r}) first."
            )
        self._middleware[name] = entry
        return self

    def remove(self, name: str) -> Self:
        """Take out a middleware that `use` has added."""
        if self._middleware.pop(name, None) is None:
            raise PipelineError(f"The agent uses no middleware called {name!r}.{did_you_mean(name, self._middleware)}")
        return self

    @property
    def _middleware_names(self) -> list[str]:
        return list(dict.fromkeys([*self._used_before, *self._middleware]))

    def _learn(self, steps: float | None, callback: Callback) -> Self:
        is_count = isinstance(steps, numbers.Real) and not isinstance(steps, bool) and steps >= 1 and steps % 1 == 0
        if steps is not None and not is_count:
            raise ConfigError(f"learn takes a whole number of {_UNITS[self.counter]}, from 1 up, not {steps!r}.")
        callbacks = [] if callback is None else callback if isinstance(callback, list | tuple) else [callback]
        entries = [*self._middleware.values(), *map(_entry, callbacks)]
        if missing := ", ".join(name for name in self._used_before if name not in self._middleware):
            logger.warning("The policy has learned with %s, and now goes on without. To keep it, call use().", missing)
        self._used_before = ()
        try:
            self._training.learn(None if steps is None else int(steps), entries)
        except KeyboardInterrupt:
            # In `agent = PPO(env).learn(n)`, raising would lose the agent. But a loop around `learn` must be stoppable.
            earlier, Agent._interrupted_at = Agent._interrupted_at, time.monotonic()
            if not self._training.ended_in_order or Agent._interrupted_at - earlier < _SECONDS_TO_INTERRUPT_AGAIN:
                raise
            self._training.stop_reason = "interrupted"
            logger.warning("Interrupted: %r. The program goes on with it; press Ctrl-C again to end that too.", self)
        else:
            if self._training.cfg.runtime.progress and self.folder is not None:
                print(f"Stopped by {self.stop_reason}. The run is in {from_here(self._training.cfg.exp_name)}")
        return self

    # Acting.

    @explaining(PREDICT)
    def predict(
        self,
        obs: Any,
        deterministic: bool = True,
        *,
        action_mask: ArrayLike | None = None,
        episode_start: ArrayLike | None = None,
    ) -> Any:
        """Return the action for one observation, or an array of actions for a batch, in the env's units.

        Args:
            deterministic: If false, the action is drawn as in training. That takes nothing from training's own noise.
            action_mask: For an env that gives its mask apart from the observation.
            episode_start: For a recurrent agent: whether an episode begins here, for each row. `reset` does the same.
        """
        return self._acting().predict(obs, deterministic, action_mask, episode_start)

    def reset(self) -> None:
        """Begin new episodes. A recurrent agent needs this before each one; for any other it does nothing."""
        self._acting().reset()

    def _acting(self) -> "Predictor":
        if self._predictor is None or self._predictor.policy is not self.policy:
            from ding_like.api.predicting import Predictor
            from ding_like.recipes.trained.wrappers import wrappers_to_apply

            training, wrappers = self._training, None
            if isinstance(training, LoadedTraining) and training.saved is not None:
                wrappers = wrappers_to_apply(self.policy, training.saved, self._faces, 'load(..., faces="{}")')
            self._predictor = Predictor(self.policy, wrappers, random_stream(training.seed, "agent", "actions"))
        return self._predictor

    @explaining(EVALUATE)
    def evaluate(
        self,
        env: object = None,
        episodes: int = 10,
        *,
        baseline: "Actor | Agent | None" = None,
        seed: int = 0,
        deterministic: bool = True,
        env_kwargs: Mapping[str, object] | None = None,
        info_keys: Mapping[str, str] | None = None,
        max_faults: int | None = None,
        video: PathLike | None = None,
        force: bool = False,
        faces: "Faces | None" = None,
    ) -> "Scores":
        """Play episodes that training has never seen, and return their `return_mean`, `cost_mean` and the like.

        Args:
            env: In any form that the constructor takes. By default, the agent's `eval_env`, or else its `env`.
            baseline: "random", a function from an observation to an action, or another agent. It plays the same
                episodes, and the result's `difference` has the interval of each measure's paired difference.
            seed: Picks the episodes.
            info_keys: Measures beside those that the agent was trained with.
            max_faults: How often an env that raises or hangs is rebuilt. By default, as in training.
            video: A new .mp4 or .gif file for the episodes. `force` lets it replace one.
            faces: If the config's `env.env_wrapper` changes observations or actions: whether a baseline function is
                written for the env with those wrappers ("wrapped") or without them ("raw").
        """
        from ding_like.api.evaluating import score, scoring_section

        training = self._training
        if training.is_self_play:
            raise ConfigError("This policy plays a game. Score its folder with: ding-like battle RUN random")
        envs = training.settings.envs if env is None else GivenEnvs(None, env)
        if training.is_running and envs.shares_with_training(training.settings.envs):
            raise ConfigError("Evaluating would reset the env that is being trained in. Give evaluate() a second one.")
        section = scoring_section(training.env_section(envs), envs, env_kwargs, info_keys, max_faults)
        return score(
            *(self.policy, envs, section, episodes),
            seed=seed,
            **as_baseline(baseline),
            deterministic=deterministic,
            video=video,
            force=force,
            faces=faces,
            may_compile=not training.is_running and lookup(training.stored_config, ("runtime", "executor")) != "eager",
        )

    # Files.

    def save(self, path: PathLike, *, training_state: bool = True) -> Path:
        """Write a folder for `ding_like.load` and the commands. It replaces an earlier save, and nothing else.

        With `training_state`, it has the optimisers and the replay buffer, and a loaded agent continues exactly.
        Without, or from a callback, it is small, and a loaded agent starts a new run from the weights.
        """
        facts = {"faces": self._faces, "middleware": self._middleware_names}
        saving.write_saved(target := anchored(path), lambda to: self._training.write(to, training_state), facts)
        return target

    @classmethod
    def load(cls, path: PathLike, env: object = None, **options: Any) -> Self:
        """Do as `ding_like.load` does, for an agent of this class."""
        if not isinstance(agent := ding_like.load(path, env, **options), cls):
            raise ConfigError(f"{path} holds a {type(agent).__name__}, not a {cls.__name__}. Use ding_like.load.")
        return agent

    def export(self, path: PathLike, *, force: bool = False, faces: "Faces | None" = None) -> Path:
        """Write a .onnx, .pt2 or .c file that acts as `predict` does, without this package.

        With `faces="raw"`, it acts in the env without its wrappers. `force` lets it replace a file.
        """
        from ding_like.tools.export import write_export

        with tempfile.TemporaryDirectory() as folder:
            self._training.write(Path(folder))
            saved, model = SavedPolicy.open(Path(folder)), copy.deepcopy(self.policy.model).cpu()
            write_export(saved, lambda: saved.rebuild(model), Path(path), faces or self._faces, force)
        return anchored(path)

    def plot(self, path: PathLike | None = None, metric: str | None = None, *, force: bool = False) -> "Figure":
        """Return the learning curve as a Matplotlib figure, and write it to a .png, .svg or .pdf if there is a `path`.

        `metric` is a measure such as "cost", or a key of the logs such as "train.total_loss". By default, the return.
        """
        from ding_like.api.history import plot_run

        if (folder := self._training.flushed_logs()) is None:
            raise ConfigError("The agent has no logs to plot. Call learn() first.")
        return plot_run(folder, path, metric, force)


def as_baseline(baseline: "Actor | Agent | None") -> dict[str, Any]:
    """Return the arguments with which `evaluating.score` plays a baseline."""
    if not isinstance(baseline, Agent):
        return {"baseline": baseline}
    return {"baseline": baseline.policy, "baseline_section": baseline._training.stored_config.get("env")}


def _entry(middleware: Any, after: str | None = None, before: str | None = None, name: str | None = None) -> Entry:
    if type(middleware).__module__.startswith("stable_baselines3") or "_on_step" in dir(middleware):
        raise PipelineError(
            f"{name_of(middleware)} is a callback of Stable-Baselines3. Here a callback is a function of the context, "
            "as in `def stop_early(ctx): ...`. Evaluations and checkpoints need none."
        )
    require_middleware(middleware)
    return Entry(middleware, after, before, name)


class OnlineAgent(Agent):
    """Learns from an env.

    Args:
        env: A Gymnasium id, a class, a function that builds an env, an env, a list of those, or a vector env of
            Gymnasium or Stable-Baselines3. An env that is built already stays yours to close.
        eval_env: The env of the evaluations during training. By default, further envs are built as `env` says; if that
            is built already, there are no evaluations.
        model: Your own network, in place of the algorithm's.
        overrides: Any settings by their keys in the config, as in `{"policy.learn.batch_size": 32}`.
    """

    counter = "env_step"

    def __init__(
        self,
        env: object,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: object,
    ) -> None:
        chosen = overrides_from_keywords(self.algorithm, settings, overrides)
        super().__init__(Training.new(Settings(open_source(self.algorithm), GivenEnvs(env, eval_env), chosen), model))

    @explaining(LEARN)
    def learn(self, total_timesteps: float | None = None, callback: Callback = None) -> Self:
        """Train for so many more env steps, or until the settings' budget. Ctrl-C returns the agent as it is by then.

        A `callback` is a middleware for this call alone. It runs after the learner, and may set `ctx.stop_reason`.
        """
        return self._learn(total_timesteps, callback)


class OfflineAgent(Agent):
    """Learns from logged data.

    Args:
        data: A CSV, Parquet, HDF5 or npz file, or a Minari dataset's folder or id.
        eval_env: An env that scores the policy during training. Without one, its worth is estimated from the data.
        model: Your own network, in place of the algorithm's.
        overrides: Any settings by their keys in the config, as in `{"data.max_gap": 60}`.
    """

    counter = "train_iter"

    def __init__(
        self,
        data: PathLike,
        *,
        eval_env: object = None,
        model: nn.Module | None = None,
        overrides: Overrides | None = None,
        **settings: object,
    ) -> None:
        chosen = overrides_from_keywords(self.algorithm, settings, overrides) | {"data.path": self.path_of(data)}
        super().__init__(Training.new(Settings(open_source(self.algorithm), GivenEnvs(None, eval_env), chosen), model))

    @staticmethod
    def path_of(data: object) -> str:
        if not isinstance(data, str | os.PathLike):
            raise ConfigError(
                f"An offline algorithm learns from a file, not from a {type(data).__name__}. Give the path of a log. "
                "An env that is to score the policy goes in eval_env=."
            )
        return str(os.fspath(data))

    def learn(self, n_steps: float | None = None, callback: Callback = None) -> Self:
        """Train for so many more updates, or until the settings' budget. Ctrl-C returns the agent as it is by then.

        A `callback` is a middleware for this call alone. It runs after the learner, and may set `ctx.stop_reason`.
        """
        return self._learn(n_steps, callback)
