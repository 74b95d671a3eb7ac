"""An agent whose networks, optimisers and update are those of a pipeline's policy."""

import math
import re
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from torch import Tensor, nn

from ding_like.agents.arrays import floats
from ding_like.agents.offline.acting import GreedyPolicy
from ding_like.agents.offline.arguments import Spaces, count, executor_for, sizes
from ding_like.agents.offline.base import BaseAgent, Stem
from ding_like.agents.offline.optimizers import TorchOptimizer, name_and_rate
from ding_like.agents.offline.replay import ReplayBuffer
from ding_like.config.tree import put
from ding_like.data.buffer.ring import Ring
from ding_like.data.feed import count_outside, judge_outside
from ding_like.paths import anchored
from ding_like.policy.offline.base import GENERATED, fit_scalers
from ding_like.policy.optim import Adam
from ding_like.policy.replay import ReplayPolicy, can_learn_each
from ding_like.spaces import BoxSpec, space_from_dict, space_to_dict
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError, ConfigError, DataError, did_you_mean
from ding_like.utils.registry import is_stock
from ding_like.utils.storage import load_file, refuse_other_file, save_file

FORMAT_VERSION = 1
_STEPS_AT_ONCE = 64
_HOOKS = frozenset({"train_step", "_get_train_batch", "_optimize_step"})
TARGETS = {"update_rate": "learn.target_theta", "update_freq": "learn.target_update_freq"}
_SHARED = {"batch_size": "learn.batch_size", "weight_decays": "learn.weight_decay", "discount": "discount_factor"}
_COLUMNS = {"s1": "obs", "a1": "action", "s2": "next_obs", "a2": "next_action", "reward": "reward"}


class Role(NamedTuple):
    """Where a role of `model_params` and `optimizers` lives in a policy, and its defaults."""

    suffix: str
    """What the policy's `optimizer` attribute and its `learn.learning_rate` key end in, such as `_q`."""
    widths_key: str | None = None
    count_key: str | None = None
    rate: float = 3e-4
    widths: tuple[int, ...] = (256, 256)
    networks: int = 1

    @property
    def rate_key(self) -> str:
        return f"learn.learning_rate{self.suffix}"


ACTOR = Role("_policy", "model.actor_hidden_size_list")
CRITICS = Role("_q", "model.critic_hidden_size_list", "model.critic_num", networks=2)


class PolicyAgent(BaseAgent):
    """Translates arguments into a policy's settings, and batches into its columns and scale."""

    _name: ClassVar[str]
    _algorithm: type[ReplayPolicy]
    _policy: ReplayPolicy
    _roles: Mapping[str, Role]
    _keys: Mapping[str, str]
    """The policy's key for each argument that goes there unchanged."""

    def __init__(self, own: Mapping[str, Any], /, **kwargs: Any) -> None:
        """`own` is the `locals()` of a subclass's constructor. The keywords are `BaseAgent`'s, and `executor`."""
        self._arguments = {name: value for name, value in own.items() if name not in ("self", "kwargs", "__class__")}
        self._executor, self._fitted = kwargs.pop("executor", "auto"), False
        super().__init__(**kwargs)
        self._check_data()

    # Building.

    def _settings(self) -> dict[str, Any]:
        """Return the policy's settings, by dotted key."""
        values = self._arguments | {name: getattr(self, f"_{name}") for name in (*_SHARED, *TARGETS)}
        settings: dict[str, Any] = {"version": 1, "obs_norm": False}
        settings |= {key: values[name] for name, key in (_SHARED | dict(self._keys)).items()}
        if isinstance(self._action_space, spaces.Box):
            settings["learn.action_units"] = "env"
        networks = [name for name, role in self._roles.items() if role.widths_key]
        self._refuse_unknown("model_params", self._model_params, networks)
        self._refuse_unknown("optimizers", self._optimizers, list(self._roles))
        for name, role in self._roles.items():
            settings[role.rate_key] = self._optimizer_of(name)[1]
            if role.widths_key:
                given = self._model_params.get(name, [role.widths])
                settings[role.widths_key], number = sizes(f"model_params.{name}", given, role.networks)
                if role.count_key:
                    settings[role.count_key] = number
                elif number != 1:
                    raise ConfigError(f"{type(self).__name__} has one network '{name}' here. Leave out its count.")
        return settings

    def _refuse_unknown(self, argument: str, given: Mapping[str, Any], known: list[str]) -> None:
        for name in given:
            if name not in known:
                raise ConfigError(
                    f"{type(self).__name__}'s {argument} has no role '{name}'.{did_you_mean(name, known)}"
                )

    def _optimizer_of(self, role: str) -> tuple[str, Any]:
        return name_and_rate(f"optimizers.{role}", self._optimizers.get(role, ("adam", self._roles[role].rate)))

    def _make_model(self, settings: dict[str, Any]) -> nn.Module | None:
        """Return the model for a `policy.model` section, or None to let the policy build it."""
        return None

    def _make_policy(self) -> ReplayPolicy:
        cfg: dict[str, Any] = {}
        for key, value in self._settings().items():
            put(cfg, tuple(key.split(".")), value.item() if isinstance(value, np.generic) else value)
        cfg["model"] = self._algorithm.complete_model_config(cfg["model"], self._observation_space, self._action_space)
        try:
            policy = self._algorithm(cfg, self._make_model(cfg["model"]))
        except ConfigError as error:
            raise ConfigError(self._with_argument_names(str(error))) from None
        policy.device = self._device
        policy.to(self._device).bind(self._observation_space, self._action_space)
        return policy

    def _with_argument_names(self, message: str) -> str:
        names = {key: name for name, key in (_SHARED | dict(self._keys)).items()}
        names |= {role.rate_key: f"optimizers.{name}" for name, role in self._roles.items()}
        return re.sub(r"policy\.(\w+(?:\.\w+)*)", lambda found: names.get(found[1], found[0]), message)

    def _get_modules(self) -> Any:
        return {"policy": self._make_policy}

    def _build_fns(self) -> None:
        self._policy = self._modules["policy"]()
        self._agent_module = nn.ModuleDict({"policy": self._policy})

    def _build_optimizers(self) -> None:
        policy, names, parts = self._policy, {}, dict(self._policy.named_children())
        for role, (suffix, *_) in self._roles.items():
            attribute = f"optimizer{suffix}"  # Some exist only under some settings.
            if isinstance(adam := parts.get(attribute), Adam) and (name := self._optimizer_of(role)[0]) != "adam":
                setattr(policy, attribute, TorchOptimizer(name, adam))
                names[role] = name
        self._torch_optimizers = names
        executor = executor_for(self._executor, self._device, traceable=not names)
        policy.configure(int(self._rng.integers(2**62)), executor, None)

    def _build_test_policies(self) -> None:
        self._acting = self._test_policies["main"] = GreedyPolicy(self._policy, self._before_acting)

    def _before_acting(self) -> None:
        pass

    # Training.

    def _check_data(self) -> ReplayBuffer | None:
        """Return the data, if there is any yet."""
        if (data := self._train_data) is None or not data.size:
            return None
        if "reward" in self._policy.data_spec.columns:
            data._require_rewards(self)
        self._check_actions(data._columns()["a1"])
        return data

    def _fit_to_data(self) -> None:
        """Not in the constructor, as the buffer may be filled after it."""
        if (data := self._check_data()) is not None:
            fit_scalers(self._policy, map(self._on_policy_scale, data._chunks()))
            self._fitted = True

    def _check_actions(self, actions: np.ndarray) -> None:
        spec = self._policy.actions
        if isinstance(spec, BoxSpec):
            judge_outside(count_outside(actions, spec), len(actions), spec, "train_data")
        elif not (inside := spec.contains(actions)).all():
            raise DataError(
                f"Row {inside.argmin()} of train_data has the action {actions[inside.argmin(), 0]:g}, which is "
                f"outside {spec.space}. Use the env that the data is from."
            )

    def _from_env(self, actions: np.ndarray) -> np.ndarray:
        scaled = np.asarray(self._policy.actions.from_env(actions))
        return scaled.clip(-1, 1) if isinstance(self._policy.actions, BoxSpec) else scaled

    def _on_policy_scale(self, batch: Mapping[str, Any]) -> Batch:
        rows = {new: floats(batch[old]) for old, new in _COLUMNS.items() if old in batch}
        for key in {"action", "next_action"} & rows.keys():
            rows[key] = self._from_env(rows[key])
        if "dsc" in batch:
            rows["discount"] = np.float32(self._discount) * floats(batch["dsc"])
        for old, new in (("has_a2", "has_next_action"), ("has_s2", "has_next_obs")):
            if old in batch:
                rows[new] = floats(batch[old]) != 0
        return Batch.wrap(rows)

    def _generated(self) -> ReplayBuffer | None:
        """Return the buffer from which an update also draws, after adding those that are due."""
        return None

    def _optimize_step(self, batch: dict[str, Tensor]) -> dict[str, Any]:
        if not self._fitted:
            self._fit_to_data()
        policy, rows = self._policy, self._on_policy_scale(batch)
        if (buffer := self._generated()) is not None:
            rows.arrays[GENERATED] = self._on_policy_scale(buffer._draw(len(rows), self._rng)).arrays
        policy.set_env_step(policy.update_count)
        return _numbers(policy.learn(rows))

    def _batchable_steps(self) -> float:
        """Return how many of the coming steps can run in one call, as they need only a batch and `learn`."""
        has_no_user_hooks = is_stock(type(self)) and _HOOKS.isdisjoint(vars(self))
        return math.inf if has_no_user_hooks and self._fitted and can_learn_each(self._policy) else 0

    def train_steps(self, steps: int) -> None:
        """Take `steps` updates. The result is that of a loop over `train_step`, with less Python overhead."""
        policy, end = self._policy, self._global_step + count("steps", steps, 0)
        while self._global_step < end:
            steps = int(min(end - self._global_step, _STEPS_AT_ONCE, self._batchable_steps()))
            if steps < 2:
                self.train_step()
                continue
            batches = self._on_policy_scale(self._get_train_batches(steps))
            for output in policy.learn_each(batches, steps, self._batch_size, clock=policy.update_count):
                self._record_step(_numbers(output))

    def _get_train_batch(self) -> dict[str, Tensor]:
        return self._get_train_batches(1)

    def _get_train_batches(self, steps: int) -> dict[str, Tensor]:
        """Return the batches of so many steps, one after another."""
        return self._draw(self._data(), steps * self._batch_size)

    # Saving.

    def _own_state(self) -> dict[str, Any]:
        """Return what a subclass saves beside its networks."""
        return {}

    def _check_own_state(self, state: Mapping[str, Any]) -> None:
        """Refuse a state that does not fit, before anything is changed."""

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        pass

    @classmethod
    def _env_for(cls, content: Mapping[str, Any], env: object) -> object:
        """Return the `env` of an agent that is to restore a checkpoint."""
        return Spaces(*map(space_from_dict, content["spaces"])) if env is None else env

    def save(self, ckpt_name: Stem, force: bool = False) -> None:
        """Write all training state except `train_data` to `ckpt_name + '.pth'`. Opening the file runs no code.

        An earlier save of the same algorithm is replaced. To replace any other file, pass `force=True`.
        """
        path = anchored(f"{ckpt_name}.pth")
        refuse_other_file(path, "agent", FORMAT_VERSION, force, agent=self._name)
        content = {
            "agent": self._name,
            "spaces": [space_to_dict(self._observation_space), space_to_dict(self._action_space)],
            "module": self._agent_module.state_dict(),
            "torch_optimizers": self._torch_optimizers,
            "global_step": self._global_step,
            "train_info": self._train_info,
            "rng": self._rng,
            # A subclass may draw with `sample_batch`.
            "data_rng": None if self._train_data is None else self._train_data._rng,
            "generated": None if self._empty_dataset is None else self._empty_dataset._ring.state_dict(),
            "own": self._own_state(),
        }
        save_file(path, "agent", FORMAT_VERSION, content)

    def restore(self, ckpt_name: Stem) -> None:
        """Continue from what `save` wrote. The agent must have been built with the same networks and optimisers.

        Training continues bit for bit, given the same data, arguments, executor and number of threads. The agent takes
        the file's action bounds, which must lie within the env's. It also takes the file's buffer of generated rows,
        with its capacity.
        """
        content, policy = read_agent(ckpt_name), self._policy
        saved = Spaces(*map(space_from_dict, content["spaces"]))
        if problem := self._difference_from(content, saved):
            raise CheckpointError(f"{ckpt_name}.pth {problem}. Build the agent as it was built when it was saved.")
        self._check_own_state(content["own"])
        if saved.action_space != self._action_space:  # The weights mean actions within the bounds that they learned.
            self._use_spaces(saved)
            policy.bound = False
            policy.bind(*saved)
        extra = content["module"]["policy._extra_state"]
        if extra["executor"]["name"] != policy.executor.name:  # Saved on another device, or by other choice.
            extra["executor"] = policy.executor.state_dict()
        self._agent_module.load_state_dict(content["module"])
        self._global_step, self._train_info, self._rng = content["global_step"], content["train_info"], content["rng"]
        if self._train_data is not None and content["data_rng"] is not None:
            self._train_data._rng = content["data_rng"]
        self._load_generated(content["generated"])
        self._load_own_state(content["own"])
        self._fitted = False  # The file may be from before there was data. Fitted scalers stay as they are.
        self._acting.reset()

    def _load_generated(self, state: dict[str, Any] | None) -> None:
        if state is not None and state["pushed"]:
            self._empty_dataset = self._empty_dataset or ReplayBuffer(self._s_dim, self._a_dim)
            self._empty_dataset._ring = Ring.view_of(state).copy()
        elif self._empty_dataset is not None:
            self._empty_dataset._ring = Ring(self._empty_dataset.capacity)

    def _difference_from(self, content: Mapping[str, Any], saved: Spaces) -> str | None:
        if content["agent"] != self._name:
            return f"holds a {content['agent']} agent, not {self._name}"
        if saved.dims != (self._s_dim, self._a_dim) or not self._allows(saved.action_space):
            ours = f"{self._observation_space} and {self._action_space}"
            return f"is for {saved.observation_space} and {saved.action_space}, not for {ours}"
        if content["torch_optimizers"] != self._torch_optimizers:
            return f"has other optimisers: {content['torch_optimizers'] or 'adam in each role'}"
        theirs, mine = (
            {key: list(value.shape) if isinstance(value, Tensor) else [] for key, value in state.items()}
            for state in (content["module"], self._agent_module.state_dict())
        )
        for key in (*theirs, *mine):
            if theirs.get(key) != mine.get(key):
                return f"has {theirs.get(key, 'nothing')} as {key}, where this agent has {mine.get(key, 'nothing')}"
        return None

    def _allows(self, saved: spaces.Space) -> bool:
        own = self._action_space
        if not (isinstance(own, spaces.Box) and isinstance(saved, spaces.Box)):
            return bool(own == saved)
        return not self._knows_bounds() or bool((own.low <= saved.low).all() and (saved.high <= own.high).all())

    def _knows_bounds(self) -> bool:
        """Whether the bounds of actions were given, and not just taken from data."""
        return self._env is not None


def _numbers(output: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in output.items() if isinstance(value, float)}


def read_agent(ckpt_name: Stem) -> dict[str, Any]:
    return load_file(anchored(f"{ckpt_name}.pth"), "agent", FORMAT_VERSION)
