"""The run of `agent.best`."""

import copy

from ding_like.api.loaded import LoadedTraining
from ding_like.api.saving import best_checkpoint, read_manifest
from ding_like.api.settings import Settings
from ding_like.api.training import Training
from ding_like.config.files.data import with_arrays
from ding_like.config.files.sources import open_source
from ding_like.config.run_folder.finding import run_config
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.utils.errors import CheckpointError


def best_of(training: Training) -> LoadedTraining:
    if (folder := training.logs) is None or (file := best_checkpoint(folder)) is None:
        raise CheckpointError(f"The agent has no best policy. {_why_none(training)}")
    source = open_source(with_arrays(run_config(folder), folder))
    saved = SavedPolicy(file, read_checkpoint(file), source.main)
    settings, model = Settings(source, training.settings.envs, {}), copy.deepcopy(training.model)
    best = LoadedTraining(settings, model, training.counter, folder, saved, is_last=False)
    best.hold(saved.rebuild(copy.deepcopy(training.policy.model).cpu()))
    return best


def _why_none(training: Training) -> str:
    if training.logs is None:
        return "Call learn() first."
    if not training.has_learned and read_manifest(training.logs):
        return "It was saved before any evaluation, or with training_state=False."
    if training.counter == "train_iter":
        return "It has not been evaluated in an env. Pass one as eval_env= when you create the agent."
    return "No evaluation has picked one. Keep eval_episodes above 0. If you passed an env object, also pass eval_env=."
