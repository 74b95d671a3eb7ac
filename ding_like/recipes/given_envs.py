"""`GivenEnvs`: the envs of a run, from whatever a caller holds in Python."""

from collections.abc import Mapping
from typing import Any

import gymnasium

from ding_like.config.choices import is_overridden
from ding_like.config.files.saving import plain_env
from ding_like.config.tree import CompleteConfig, SpacePair, copy_tree, key_of
from ding_like.envs import VecEnv, create_env_manager, make_env
from ding_like.envs.core.settings import check_role
from ding_like.envs.given.forms import Form, Named
from ding_like.envs.given.recognising import form_of
from ding_like.envs.single.sources import Section
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness

_OF_EVALUATION = ("policy.eval.evaluator.eval_freq", "policy.eval.best", "env.stop_value", "env.evaluator_kwargs")
_NO_EVALUATION = (
    "Evaluating would reset the env that is being trained in. Give a second one as eval_env=, or give the env's class, "
    "or a function that builds one."
)
_UNREACHABLE = (
    "cannot reach an env that is built already, or by a function without parameters. Give the env its arguments "
    "where you build it."
)


class GivenEnvs:
    """The envs to learn in and to evaluate in. An offline run has only the second; with neither, the config decides.

    Each is a Gymnasium id, a class, a function, an env, a list of those, a vector env of Gymnasium or of
    Stable-Baselines3, a `BatchedEnv` or a manager. An env that is built already stays the caller's: it is neither
    closed nor copied, and has one role. Without `eval_env`, a run in such an env does not evaluate.

    A function that needs no arguments is called twice here, to see whether it builds a new env each time.
    """

    def __init__(self, env: object = None, eval_env: object = None) -> None:
        trained = None if env is None else form_of(env)
        judged = None if eval_env is None else form_of(eval_env)
        if trained and judged and {*map(id, trained.held)} & {*map(id, judged.held)}:
            raise ConfigError(
                "env and eval_env are the same object, so evaluating would reset the episodes of training. Build a "
                "second env for eval_env, or leave that out."
            )
        if trained and not judged:
            judged = trained.twin if trained.held else trained
        self._forms = {"collector": trained, "evaluator": judged}
        self._main = trained or judged
        self._names = self._main.names if self._main else {}
        self._is_named = isinstance(self._main, Named | None) and (trained is None or judged is trained)

    def unnamed(self) -> "GivenEnvs":
        """Return the same envs, for a run whose config does not name them."""
        other = GivenEnvs()
        other._forms, other._main, other._is_named, other._names = self._forms, self._main, False, {}
        return other

    @property
    def section(self) -> dict[str, Any]:
        """The keys of the config's `env` that these envs imply. They go over the defaults, and under the user's own."""
        if self._main is None:
            return {}
        section = {"env_id": None, "type": None} | copy_tree(self._names)
        for role, form in self._forms.items():
            if form and form.count:
                section[f"{role}_env_num"] = form.count
        return section | ({} if self._forms["evaluator"] else {"n_evaluator_episode": 0})

    @property
    def source(self) -> "GivenEnvs | None":
        """What `UserParts` takes as `envs`. None if `section` says it all."""
        return None if self._is_named else self

    @property
    def takes_kwargs(self) -> bool:
        return self._main is None or self._main.takes_kwargs

    def fixes_count(self, role: str) -> bool:
        return bool((form := self._forms[role] or self._main) and form.count)

    def shares_with_training(self, trained: "GivenEnvs") -> bool:
        """Whether evaluating in these envs would step an object that `trained` learns in."""
        ours, theirs = self._forms["evaluator"] or self._main, trained._forms["collector"]
        return bool(ours and theirs and {*map(id, ours.held)} & {*map(id, theirs.held)})

    def spaces(self, section: Section) -> SpacePair:
        """Return the spaces, or nothing if the config finds them. `section` is the config's `env`, perhaps in part."""
        if self._main is None or self._is_named:
            return ()
        if not self._forms["evaluator"] and section.get("n_evaluator_episode"):
            raise ConfigError(f"env.n_evaluator_episode is {section['n_evaluator_episode']}. {_NO_EVALUATION}")
        for role in self._forms:
            self._require_count(section, role)
        role = "collector" if self._forms["collector"] else "evaluator"
        probed = {**section, f"{role}_env_num": self._main.count or 1}
        with isolated_randomness(0):
            manager = self.manager(probed, role)
            try:
                return manager.observation_space, manager.action_space
            finally:
                manager.release()

    def refuse_idle_keys(self, cfg: CompleteConfig) -> None:
        """Refuse the user's settings for an evaluation that these envs do not allow."""
        for name in _OF_EVALUATION if self._main and not self._forms["evaluator"] else ():
            if is_overridden(cfg, key_of(name)):
                raise ConfigError(f"{name} is set, but the run does not evaluate. {_NO_EVALUATION}")

    def manager(self, section: Section, role: str) -> VecEnv:
        """Return the envs of the role "collector" or "evaluator".

        Without an evaluator's env, that role gets the collector's: ask for it only while no run is stepping those.
        """
        check_role(role)
        if (form := self._forms[role] or self._main) is None or self._is_named:
            return create_env_manager(section, role)
        self._require_count(section, role)
        counted = {f"{role}_env_num": form.count} if form.count else {}
        return form.manager(self._section_for(form, section, role) | counted, role)

    def single(self, section: Section) -> gymnasium.Env:
        if self._main is None or self._is_named:
            return make_env(section)
        return self._main.single(self._section_for(self._main, section, "collector"))

    def __getstate__(self) -> dict[str, Any]:
        if held := [env for form in self._forms.values() if form for env in form.held]:
            raise ConfigError(
                f"Each process builds its own envs, but this {type(held[0]).__name__} is built already. Give its "
                "class, or a function that builds one."
            )
        return vars(self)

    def _require_count(self, section: Section, role: str) -> None:
        form, key = self._forms[role], f"{role}_env_num"
        if form and form.count and section.get(key, form.count) != form.count:
            raise ConfigError(
                f"env.{key} is {section[key]}, but {form.count} {'env was' if form.count == 1 else 'envs were'} given. "
                "Leave the setting out, or give the env's class, or a function that builds one."
            )

    def _section_for(self, form: Form, section: Section, role: str) -> dict[str, Any]:
        """Take out the keys that only name the main env, and refuse arguments that nothing would take."""
        assert self._main is not None
        named: Mapping[str, object] = plain_env(self._main.names.get("kwargs", {}))
        kwargs = dict(section.get("kwargs") or {})
        own = {key: value for key, value in kwargs.items() if key not in named or plain_env(value) != named[key]}
        if role == "evaluator" and section.get("evaluator_kwargs") and not form.takes_kwargs:
            raise ConfigError(f"env.evaluator_kwargs {_UNREACHABLE}")
        if form is not self._main:  # The arguments that it was given with are not for the other env's to replace.
            own = {key: value for key, value in own.items() if key not in form.names.get("kwargs", {})}
        if not form.takes_kwargs and (unread := sorted(own.keys() - {"max_episode_steps"})):
            if form is self._main:
                raise ConfigError(f"env.kwargs.{unread[0]} {_UNREACHABLE}")
            own = {key: value for key, value in own.items() if key not in unread}
        return {**section, "env_id": None, "type": None, "kwargs": own}
