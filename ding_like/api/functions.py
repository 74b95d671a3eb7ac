"""`train`, `load` and `evaluate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import nn

from ding_like.api import algorithms
from ding_like.api.agent import Agent, Callback, OfflineAgent, OnlineAgent, PathLike, as_baseline
from ding_like.api.loaded import LoadedTraining
from ding_like.api.saving import best_checkpoint, read_manifest
from ding_like.api.settings import Settings, with_envs
from ding_like.api.training import Training
from ding_like.config.classes import find_policy
from ding_like.config.files.data import with_arrays
from ding_like.config.files.overrides import Overrides
from ding_like.config.files.sources import Given, Source, open_source
from ding_like.config.kinds import kind_of
from ding_like.config.run_folder.finding import checkpoint_in, run_config
from ding_like.config.run_folder.folder import BEST_IN_RUN, BEST_IN_SAVE
from ding_like.config.spellings import overrides_from_keywords
from ding_like.config.tree import lookup
from ding_like.framework.snapshot import snapshot_files
from ding_like.paths import anchored
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.utils.errors import CheckpointError, ConfigError

if TYPE_CHECKING:
    from ding_like.recipes.trained.acting import Actor
    from ding_like.recipes.trained.scores import Scores
    from ding_like.recipes.trained.wrappers import Faces

AnyAgent = OnlineAgent | OfflineAgent


def train(
    algorithm: Source,
    env: Any = None,
    steps: float | None = None,
    *,
    callback: Callback = None,
    eval_env: object = None,
    model: nn.Module | None = None,
    overrides: Overrides | None = None,
    **settings: object,
) -> AnyAgent:
    """Build an agent from a name or a config, train it, and return it.

    `train("ppo", env, 100_000)` does the same as `PPO(env).learn(100_000)`. The keyword arguments are those of the
    algorithm's class and of its `learn`.

    Args:
        algorithm: A name such as "ppo", a config file, or any other config that `ding-like train` takes.
        env: The env or, for an offline algorithm, the data. By default, the one that the config names.
        steps: The number of env steps or, for an offline algorithm, of updates. By default, the config's limit.
    """
    source = open_source(algorithm)
    tree = source.main | {"policy": {**(source.create.get("policy") or {}), **(source.main.get("policy") or {})}}
    kind = _class_for(tree)
    chosen = overrides_from_keywords(str(lookup(tree, ("policy", "type"))), settings, overrides)
    if issubclass(kind, OfflineAgent) and env is not None:
        chosen, env = chosen | {"data.path": OfflineAgent.path_of(env)}, None
    return kind.around(Training.new(Settings(source, GivenEnvs(env, eval_env), chosen), model)).learn(steps, callback)


def load(
    path: PathLike,
    env: object = None,
    *,
    best: bool = False,
    eval_env: object = None,
    model: nn.Module | None = None,
    faces: "Faces | None" = None,
    overrides: Overrides | None = None,
    **settings: object,
) -> AnyAgent:
    """Load an agent from a folder that `save` wrote, from a run's folder, or from a checkpoint.

    Calling `learn` on the loaded agent continues the run exactly, in a copy of the folder. To continue in the folder
    itself, pass `exp_name=path`. If you change the env or the seed, or pass `best=True`, `learn` starts a new run from
    the loaded weights instead.

    A folder holds no code, only the import paths of classes and functions. Pass again any `env`, `encoder` or `model`
    that a script or a notebook defined, and add middleware again with `Agent.use`. Loading imports the modules that the
    folder names, so load only folders that you trust.

    Args:
        path: The folder or the checkpoint.
        env: The env to continue in, if the folder cannot rebuild it. For an offline algorithm, the data.
        best: Load the policy of the best evaluation, instead of the latest policy.
        eval_env: The env for evaluations.
        model: Your own network, if the folder cannot rebuild it. For your own encoder, pass `encoder=`.
        faces: Needed only for a run that `save` did not write, and whose wrappers change observations or actions. Says
            whether `predict` is for the env with those wrappers ("wrapped") or without them ("raw").
        overrides: Settings to change for further training, by their config keys.
        **settings: Keywords to change for further training, such as `learning_rate`.
    """
    place = anchored(path)
    manifest, config = read_manifest(place), run_config(place)
    is_unfinished = snapshot_files(place) and not any(place.glob("ckpt/*.pth.tar")) and not best
    saved = None if is_unfinished else _saved_policy(place, config, best)
    kind = _class_for(config or (saved.content if saved else {}))
    chosen = overrides_from_keywords(kind.__name__, settings, overrides)
    if issubclass(kind, OfflineAgent) and env is not None:
        chosen, env = chosen | {"data.path": OfflineAgent.path_of(env)}, None
    source = open_source(with_arrays(config, place)) if config else Given({}, {}, None)
    given = Settings(source, GivenEnvs(env, eval_env), chosen)
    training = LoadedTraining(given, model, kind.counter, place, saved, is_last=not best and place.is_dir())
    if saved is not None:
        training.policy.require_spaces()  # What the folder cannot rebuild shows now.
    return kind.around(training, faces or manifest.get("faces"))


def _saved_policy(place: Path, config: Mapping[str, Any], best: bool) -> SavedPolicy:
    checkpoint = (best and best_checkpoint(place)) or checkpoint_in(place)
    if best and checkpoint.name not in (Path(BEST_IN_RUN).name, Path(BEST_IN_SAVE).name):
        raise CheckpointError(f"{place} has no best checkpoint. Leave out best=True, or save `agent.best` itself.")
    if place.is_dir() and not best and (last := checkpoint.with_name("final.pth.tar")).is_file():
        checkpoint = last
    return SavedPolicy(checkpoint, read_checkpoint(checkpoint), config)


def _class_for(tree: Mapping[str, Any]) -> type[AnyAgent]:
    """An algorithm of the user's own gets the base class."""
    if not kind_of(tree).has_policy:
        raise ConfigError("Agents do not cover language models. Use `ding-like train` and `ding-like eval`.")
    name = lookup(dict(tree), ("policy", "type"), None)
    for each in vars(algorithms).values():
        if isinstance(each, type) and issubclass(each, AnyAgent) and vars(each).get("algorithm", "") == name:
            return each
    return OfflineAgent if find_policy(tree).data_spec.offline else OnlineAgent


def evaluate(
    actor: "Actor | Agent",
    env: object,
    episodes: int = 10,
    *,
    baseline: "Actor | Agent | None" = None,
    seed: int = 0,
    env_kwargs: Mapping[str, object] | None = None,
    info_keys: Mapping[str, str] | None = None,
    max_faults: int | None = None,
    video: PathLike | None = None,
    force: bool = False,
) -> "Scores":
    """Score an agent, a function from an observation to an action, or "random".

    Use this to score a rule without training an agent. The other arguments are those of `Agent.evaluate`.
    """
    from ding_like.api.evaluating import DEFAULT_SECTION, score, scoring_section

    options: dict[str, Any] = {"seed": seed, "video": video, "force": force}
    if isinstance(actor, Agent):
        options |= {"env_kwargs": env_kwargs, "info_keys": info_keys, "max_faults": max_faults}
        return actor.evaluate(env, episodes, baseline=baseline, **options)
    envs = GivenEnvs(None, env)
    section = scoring_section(with_envs(DEFAULT_SECTION, envs), envs, env_kwargs, info_keys, max_faults)
    return score(actor, envs, section, episodes, **as_baseline(baseline), **options)
