"""`Agent`: one algorithm with its settings, its policy and its run."""

import copy
import functools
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
from ding_like.config.tree import CompleteConfig, copy_tree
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
    """The base class of all agents. Create one through an algorithm's class, such as `PPO`, or with `load`.

    An agent takes observations and returns actions in its env's own units. It runs the same pipeline as
    `ding-like train`, so the same seed and settings give the same weights.
    """

    algorithm: ClassVar[str]
    """The algorithm's name in a config, such as "ppo"."""
    counter: ClassVar[Counter]
    """The unit of `learn`'s argument: "env_step" online, and "train_iter" (updates) offline."""
    _interrupted_at = -math.inf

    def __init__(self, training: Training, faces: "Faces | None" = "wrapped") -> None:
        self._training, self._faces = training, faces
        self._middleware: dict[str, Entry] = {}
        self._predictor: Predictor | None = None

    @classmethod
    def around(cls, training: Training, faces: "Faces | None" = "wrapped") -> Self:
        """Wrap a run that is already set up. This is for `load` and `train`; call those instead."""
        Agent.__init__(agent := cls.__new__(cls), training, faces)
        return agent

    # What it has.

    @property
    def policy(self) -> Policy:
        """The networks, as a torch module. If you change or freeze weights, the next `learn` keeps your changes."""
        return self._training.policy

    @property
    def config(self) -> CompleteConfig:
        """A copy of all settings, including the defaults."""
        return CompleteConfig(copy_tree(self._training.cfg))

    @property
    def folder(self) -> Path | None:
        """The folder with the run's logs and checkpoints, which the commands accept. The first `learn` creates it."""
        return self._training.logs

    @property
    def env_step(self) -> int:
        """The number of env steps so far, summed over the training envs."""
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
        """The logs as NumPy arrays, as in `history["episode"]["episode_return"]`.

        | Table | One row for each |
        |---|---|
        | `"episode"` | Training episode |
        | `"eval"` | Evaluation |
        | `"train"` | Report of the learner's losses |
        | `"info"` | Report of `ctx.info_for_logging` |

        Each table can be passed to `pandas.DataFrame`. A value that is missing from a row is NaN.
        """
        from ding_like.api.history import read_history

        return read_history(self._training.flushed_logs())

    @property
    def best(self) -> Self:
        """A second agent, with the policy of the best evaluation so far."""
        best = self.around(best_of(self._training), self._faces)
        best._used_before = self._middleware_names
        return best

    def __repr__(self) -> str:
        where = "" if self.folder is None else f", in {self.folder}"
        return f"<{type(self).__name__} after {self._training.counts[self.counter]:,} {_UNITS[self.counter]}{where}>"

    # Training.

    @property
    def pipeline(self) -> Stages:
        """The stages that `learn` runs, in order. Print it to see the names that `use` accepts."""
        with self._training.unopened([*self._middleware.values()]) as pipeline:
            return Stages(pipeline)

    def use(
        self, middleware: AnyMiddleware, *, after: str | None = None, before: str | None = None, name: str | None = None
    ) -> Self:
        """Add a middleware to every later call of `learn`, and return the agent.

        | To | Position |
        |---|---|
        | Read or change the rollout, `ctx.trajectories` | `after="collector"` |
        | Change the training batch, `ctx.train_data`, in PPO or A2C | `after="gae"` |
        | Change each batch that is drawn from a replay buffer | `after="fetcher"` |
        | React to an evaluation, `ctx.eval_value` | `after="evaluator"` |
        | Log, stop the run, or read the training batch | The default, after the learner |

        - The rollout is available only until the `gae` or `pusher` stage takes it. Reading it later is an error at the
          default position, and a warning at a position that you chose.
        - Changing the training batch at the default position is an error, because the update is already done.
        - Change whole columns, as in `ctx.trajectories.reward += 1`. A loop over the rows works too, but is slower.
        - A middleware that reads evaluations is called once more for the final one, after the last iteration.
        - Resuming restores the attributes listed in `Middleware.state` and the keys passed to `ctx.keep`. Other
          attributes, globals and closures start afresh, with a warning if they had changed.

        Args:
            middleware: A function or an object that takes the context. If it is a generator, the code after `yield`
                runs once the later stages are done. Annotate `ctx: OnlineRLContext` for completion in your editor.
            after: The stage that it follows. `print(agent.pipeline)` lists the stages.
            before: The stage that it precedes.
            name: A name for `remove`. By default, the name of the function or the class.
        """
        entry = _entry(middleware, after, before, name)
        if (name := name or name_of(middleware)) in self._middleware:
            raise PipelineError(
                f"The agent already uses {name}. Give this one a name=, or call remove({name!r}) first."
            )
        self._middleware[name] = entry
        return self

    def remove(self, name: str) -> Self:
        """Remove a middleware that `use` added, and return the agent."""
        if name not in (known := self._middleware_names):
            raise PipelineError(f"The agent uses no middleware called {name!r}.{did_you_mean(name, known)}")
        self._middleware.pop(name, None)
        self._used_before = [each for each in self._used_before if each != name]
        return self

    @functools.cached_property
    def _used_before(self) -> list[str]:
        return self._training.middleware_used()

    @property
    def _middleware_names(self) -> list[str]:
        return list(dict.fromkeys([*self._used_before, *self._middleware]))

    def _learn(self, steps: float | None, callback: Callback) -> Self:
        is_count = isinstance(steps, numbers.Real) and not isinstance(steps, bool) and steps >= 1 and steps % 1 == 0
        if steps is not None and not is_count:
            raise ConfigError(f"learn takes a whole number of {_UNITS[self.counter]}, at least 1, not {steps!r}.")
        callbacks = [] if callback is None else callback if isinstance(callback, list | tuple) else [callback]
        entries = [*self._middleware.values(), *map(_entry, callbacks)]
        if missing := [name for name in self._used_before if name not in self._middleware]:
            raise PipelineError(
                f"This agent was trained with the middleware {', '.join(missing)}, whose code is not saved. Add it "
                f"again with use(), or call remove({missing[0]!r}) to train without it."
            )
        try:
            self._training.learn(None if steps is None else int(steps), entries, list(self._middleware))
        except KeyboardInterrupt:
            # In `agent = PPO(env).learn(n)`, raising would lose the agent. But a loop around `learn` must be stoppable.
            earlier, Agent._interrupted_at = Agent._interrupted_at, time.monotonic()
            if not self._training.ended_in_order or Agent._interrupted_at - earlier < _SECONDS_TO_INTERRUPT_AGAIN:
                raise
            self._training.stop_reason = "interrupted"
            logger.warning("Interrupted: %r. Your program continues. Press Ctrl-C again to end it too.", self)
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
            obs: An observation as the env returns it, or a batch of them. The agent applies its own normalisation.
            deterministic: If false, sample the action as in training. This does not affect training's random numbers.
            action_mask: The legal actions, for an env that provides its mask separately from the observation.
            episode_start: For a recurrent agent, whether each observation begins an episode. See also `reset`.
        """
        return self._acting().predict(obs, deterministic, action_mask, episode_start)

    def reset(self) -> None:
        """Clear a recurrent agent's memory. Call this before each episode. Other agents ignore it."""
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
        """Play episodes that training has never seen, and return their scores.

        Print the result, or read attributes such as `return_mean` and `return_std`.

        Args:
            env: An env in any form that the constructor takes. By default, the agent's `eval_env`, or else its `env`.
            episodes: How many episodes to play.
            baseline: "random", a function from an observation to an action, or another agent. It plays the same
                episodes. The result's `difference` then has a 95% interval for each metric's paired difference.
            seed: Selects the episodes.
            deterministic: If false, sample actions as in training.
            env_kwargs: Keyword arguments for the env's constructor.
            info_keys: More entries of `info` to report. `{"cost": "sum"}` adds `cost_mean` and the like to the result.
            max_faults: How many times to rebuild an env that raises an error or hangs. By default, as in training.
            video: A .mp4 or .gif file in which to record the episodes.
            force: Overwrite the video if it exists.
            faces: Needed only if the config's `env.env_wrapper` changes observations or actions. Says whether a
                baseline function is written for the env with those wrappers ("wrapped") or without them ("raw").
        """
        from ding_like.api.evaluating import score, scoring_section

        training = self._training
        if training.is_self_play:
            raise ConfigError("A self-play policy needs an opponent. Score it with: ding-like battle RUN random")
        envs = training.settings.envs if env is None else GivenEnvs(None, env)
        if training.is_running and envs.shares_with_training(training.settings.envs):
            raise ConfigError("Evaluating would reset the env that is being trained in. Give evaluate() another env.")
        section = scoring_section(training.env_section(envs), envs, env_kwargs, info_keys, max_faults)
        runtime = training.stored_config.get("runtime", {})
        return score(
            *(self.policy, envs, section, episodes),
            seed=seed,
            **as_baseline(baseline),
            deterministic=deterministic,
            video=video,
            force=force,
            faces=faces,
            may_compile=not training.is_running and runtime.get("executor") != "eager",
            threads=runtime.get("threads") or 1,
        )

    # Files.

    def save(self, path: PathLike, *, training_state: bool = True) -> Path:
        """Save the agent as a folder, which `ding_like.load` and the commands can open.

        The folder always holds the latest policy, the config and the logs. It holds no code.

        Args:
            path: The folder. An earlier save there is replaced, but other files are never deleted.
            training_state: Also save the best policy, the optimisers and the replay buffer, so that a loaded agent
                continues exactly. Without them the folder is much smaller, and a loaded agent starts a new run from
                the weights. A save made inside a callback never has the optimisers or the replay buffer.
        """
        facts = {"faces": self._faces, "middleware": self._middleware_names}
        saving.write_saved(target := anchored(path), lambda to: self._training.write(to, training_state), facts)
        return target

    @classmethod
    def load(cls, path: PathLike, env: object = None, **options: Any) -> Self:
        """Load an agent as `ding_like.load` does, and check that it is of this class."""
        if not isinstance(agent := ding_like.load(path, env, **options), cls):
            raise ConfigError(f"{path} holds a {type(agent).__name__}, not a {cls.__name__}. Use ding_like.load.")
        return agent

    def export(self, path: PathLike, *, force: bool = False, faces: "Faces | None" = None) -> Path:
        """Write a file that acts as `predict` does, and runs without ding_like.

        Args:
            path: A .onnx, .pt2 or .c file.
            force: Overwrite the file if it exists.
            faces: "raw" exports a policy for the env without its wrappers, and "wrapped" for the env with them.
        """
        from ding_like.tools.export import write_export

        with tempfile.TemporaryDirectory() as folder:
            self._training.write(Path(folder))
            saved, model = SavedPolicy.open(Path(folder)), copy.deepcopy(self.policy.model).cpu()
            write_export(saved, lambda: saved.rebuild(model), Path(path), faces or self._faces, force)
        return anchored(path)

    def plot(self, path: PathLike | None = None, metric: str | None = None, *, force: bool = False) -> "Figure":
        """Return the learning curve as a Matplotlib figure. This needs the `plot` extra.

        Args:
            path: A .png, .svg or .pdf file to write as well.
            metric: One of your `info_keys`, such as "cost", or a logged value such as "train.total_loss". By default,
                the return.
            force: Overwrite the file if it exists.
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
            "as in `def stop_early(ctx): ...`. Evaluations and checkpoints happen without a callback."
        )
    require_middleware(middleware)
    return Entry(middleware, after, before, name)


class OnlineAgent(Agent):
    """The base class of agents that learn from an env. `PPO`, `SAC`, `DQN` and the others take these arguments.

    Args:
        env: A Gymnasium id, a class, or a function that builds an env; the agent then builds `n_envs` copies. It can
            also be an env, a list of envs, or a vector env of Gymnasium or Stable-Baselines3. The agent uses those as
            they are, and never closes them.
        eval_env: The env for evaluations during training. By default, the agent builds more copies of `env`. If you
            passed an env that is already built, there are no evaluations without `eval_env`.
        model: Your own network, in place of the built-in one.
        overrides: Any settings by their config keys, as in `{"policy.learn.batch_size": 32}`.
        **settings: Keywords such as `learning_rate`, `gamma` and `seed`. The reference page "Keywords" lists them.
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
        """Train for more env steps, and return the agent.

        Each call continues the same run. It restores the run's saved state, and ends by evaluating and saving again.
        For something that you do every few thousand steps, a callback is therefore faster than a loop around `learn`.

        Ctrl-C ends training early and returns the agent. A second Ctrl-C within five seconds ends the program.

        A schedule without its own `decay` spans the first call, and then stays at its `end`. The exception is a
        learning rate or a clip range that falls to 0. It is stretched over all calls so far, as in Stable-Baselines3.

        Args:
            total_timesteps: The number of additional env steps, rounded up to whole rollouts. By default, train until
                the config's `max_env_step`.
            callback: A function of the context, or a list of them, for this call only. It runs after the learner. It
                may set `ctx.stop_reason` to stop training, and call the agent's `predict`, `evaluate` and `save`.
        """
        return self._learn(total_timesteps, callback)


class OfflineAgent(Agent):
    """The base class of agents that learn from logged data. `BC`, `IQL`, `CQL` and the others take these arguments.

    Args:
        data: A CSV, Parquet, HDF5 or npz file, or a Minari dataset's folder or id.
        eval_env: An env for evaluations during training. Without one, the policy's return is estimated from the data.
        model: Your own network, in place of the built-in one.
        overrides: Any settings by their config keys, as in `{"data.max_gap": 60}`.
        **settings: Keywords such as `columns`, `learning_rate` and `seed`. The reference page "Keywords" lists them.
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
        """Return `data` as a string, after checking that it is a path."""
        if not isinstance(data, str | os.PathLike):
            raise ConfigError(
                f"An offline algorithm learns from a file, not from a {type(data).__name__}. Give the path of a log. "
                "To evaluate in an env, pass it as eval_env=."
            )
        return str(os.fspath(data))

    def learn(self, n_steps: float | None = None, callback: Callback = None) -> Self:
        """Train for more updates, and return the agent.

        Repeated calls, schedules and Ctrl-C work as in `OnlineAgent.learn`.

        Args:
            n_steps: The number of additional updates. By default, train until the limit that the config sets.
            callback: A function of the context, or a list of them, for this call only. It runs after the learner, and
                may set `ctx.stop_reason` to stop training.
        """
        return self._learn(n_steps, callback)
