"""The run of an agent that was loaded."""

import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.api.saving import copy_run, read_manifest
from ding_like.api.schedules import fix_lengths
from ding_like.api.settings import Settings, with_envs
from ding_like.api.training import COUNTERS, Counter, Training
from ding_like.config.choices import keys_in
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.run_folder.folder import MANIFEST, claim_folder, default_folder, restore_best
from ding_like.config.tree import CompleteConfig, Key, copy_tree, lookup
from ding_like.envs import create_env_manager
from ding_like.framework.snapshot import read_snapshot, snapshot_files
from ding_like.paths import anchored
from ding_like.policy import Policy, checkpoint
from ding_like.policy.checkpoint import acting_state, read_checkpoint
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.recipes.runs import keep_as_begun
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.saved_env import env_section, require_trained_env, stored_section, with_settings
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.storage import save_file
from ding_like.utils.streams import isolated_randomness

_SAME_ENVS = ("env_id", "type", "collector_env_num")


class LoadedTraining(Training):
    """Its first `learn` goes on in a copy of the folder, so that what was loaded stays as it is.

    Args:
        saved: None for a run that was killed before its first checkpoint.
        is_last: Whether `saved` stands for the end of the run, and not for an earlier policy such as the best.
    """

    def __init__(
        self,
        settings: Settings,
        model: nn.Module | None,
        counter: Counter,
        path: Path,
        saved: SavedPolicy | None,
        is_last: bool,
    ) -> None:
        super().__init__(settings, model, counter)
        self.path, self.saved, self._is_last = path, saved, is_last
        self._counts = {name: saved.content.get(name, 0) if saved else 0 for name in COUNTERS}

    @property
    def logs(self) -> Path | None:
        return super().logs if self.has_learned or self.is_running else self.path if self.path.is_dir() else None

    @property
    def is_as_in_snapshot(self) -> bool:
        if self.has_learned or self.is_running:
            return super().is_as_in_snapshot
        return self._is_last and not self.edits and not self._is_replaced

    @property
    def _is_replaced(self) -> bool:
        """Whether a later save, or the run itself, has put another policy in the place of the one that was loaded."""
        if self.saved is None:
            return False
        if not self.saved.checkpoint.is_file():
            return True
        ours, theirs = (_tensors_in(each) for each in (self.saved.content, read_checkpoint(self.saved.checkpoint)))
        return ours.keys() != theirs.keys() or not all(torch.equal(ours[key], theirs[key]) for key in ours)

    @property
    def stored_config(self) -> dict[str, Any]:
        return super().stored_config if self.has_learned else copy_tree(self.settings.source.main)

    def env_section(self, envs: GivenEnvs) -> dict[str, Any]:
        if self.has_learned or self.saved is None:
            return super().env_section(envs)
        if envs.section:  # A checkpoint's own env is not needed then, so it does not matter what that would import.
            stored = stored_section(self.saved, dict.fromkeys(("env_id", "type", "import_names")))
            return with_envs(self.saved.with_arrays(stored), envs)

        def description_for(role: str) -> Mapping[str, Any]:
            with closing(create_env_manager(section | {f"{role}_env_num": 1}, role)) as built:
                return with_settings(built)

        try:
            section = env_section(self.saved, {})
            require_trained_env(self.saved, {}, description_for)
        except (ConfigError, CheckpointError) as error:  # Its fix is one for the command line.
            raise ConfigError(
                f"{self.path} does not record enough to rebuild its env. Pass the env, as in evaluate(make_env)."
            ) from error
        return section

    def _write_checkpoint(self, path: Path) -> None:
        if self.has_learned or self.is_running or self.saved is None:
            super()._write_checkpoint(path)
        else:  # Only the file knows how to rebuild the model.
            save_file(
                path, "checkpoint", checkpoint.FORMAT_VERSION, {**self.saved.content, **acting_state(self.policy)}
            )

    def middleware_used(self) -> list[str]:
        if self.has_learned or not self.path.is_dir():
            return []
        if manifest := read_manifest(self.path):
            return manifest.get("middleware", [])
        return read_snapshot(self.path)[1].get("agent_middleware", []) if snapshot_files(self.path) else []

    def _first_policy(self) -> Policy:
        if self.saved is None:
            raise CheckpointError(f"{self.path} stopped before its first checkpoint. Call learn() to finish the run.")
        return self.saved.rebuild(self.model, encoder=self.settings.overrides.get("encoder"))

    def _can_train_on(self, cfg: CompleteConfig) -> bool:
        return self.has_learned  # A checkpoint's policy has only what acting needs.

    def _first_config(self, steps: int | None) -> CompleteConfig:
        if self.has_learned:
            return super()._first_config(steps)
        if not (began := self.settings.source.main):
            raise CheckpointError(f"{self.path} has no config. Load a run's folder, or start an agent with init_from.")
        if self.counter == "env_step" and not names_an_env(began["env"]):
            self._take_script_envs()
        cfg = self.settings.complete()
        name = self.settings.overrides.get("exp_name") or default_folder(cfg.policy.type, cfg.seed)
        has_same_envs = all(lookup(began, ("env", key), None) == cfg.env[key] for key in _SAME_ENVS)
        is_replaced = self._is_replaced
        is_same_run = self._is_last and not is_replaced and has_same_envs and cfg.seed == began.get("seed")
        if is_same_run and snapshot_files(self.path):
            return self._resuming_a_copy(name, steps)
        if self.saved is None:
            raise CheckpointError(f"{self.path} has no checkpoint yet. Load it with its original env and seed.")
        folder, start = claim_folder(name, renew=True), self.saved.checkpoint
        if is_replaced:
            self._write_checkpoint(start := anchored(folder) / "start.pth.tar")
        own = {"init_from": str(start), "exp_name": folder}
        cfg = self.settings.complete(own | ({} if steps is None else {self.budget: steps}))
        fix_lengths(cfg, cfg[self.budget])
        logging.getLogger("ding_like").warning(
            "A new run starts from the weights in %s, with new optimisers and counters.", start
        )
        return cfg

    def _take_script_envs(self) -> None:
        """The run's config has no name for an env of its script, though that has one once the script is imported."""
        envs = self.settings.envs
        if not envs.section and not any(key in self.settings.overrides for key in ("env", "env.env_id", "env.type")):
            raise ConfigError(f"{self.path} does not name its env. Give it again, as in load(path, make_env).")
        if self.saved is None or not (record := self.saved.env_record) or not names_an_env(envs.section):
            return
        section = self.settings.complete().env | ({} if envs.fixes_count("collector") else {"collector_env_num": 1})
        with isolated_randomness(0):
            built = envs.manager(section, "collector")
            try:
                classes = {each["env"].partition(":")[2] for each in (built.description, record["description"])}
            finally:
                built.release()
        if len(classes) == 1:
            self.settings.envs = envs.unnamed()

    def _resuming_a_copy(self, name: str, steps: int | None) -> CompleteConfig:
        context = read_snapshot(self.path)[1]["context"]  # A killed run has got further than its checkpoint.
        self._counts = {key: int(context.get(f"ctx.{key}", 0)) for key in COUNTERS}
        cfg = self.settings.complete({"exp_name": str(self.path), "runtime.resume": True})
        keep_as_begun(cfg, self.model is not None)
        self._resuming(cfg, self.path, steps)
        if "exp_name" not in self.settings.overrides or anchored(name).resolve() != self.path.resolve():
            cfg.exp_name = claim_folder(name, renew=True)
            copy_run(self.path, anchored(cfg.exp_name))
            if (self.path / MANIFEST).is_file():
                restore_best(anchored(cfg.exp_name))
        return cfg


def _tensors_in(content: Mapping[str, Any]) -> dict[Key, Tensor]:
    return {key: value for key in keys_in(content) if isinstance(value := lookup(content, key), Tensor)}
