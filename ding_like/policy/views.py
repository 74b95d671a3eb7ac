"""The three views of a policy, in DI-engine's form: per-env dicts of tensors in and out."""

import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import numpy as np
import torch
from torch import nn

from ding_like.config.schema import Section
from ding_like.policy.interface import PolicyInterface
from ding_like.policy.memory import Act
from ding_like.policy.named_entries import ColumnOrder
from ding_like.policy.optim import move_target
from ding_like.policy.parts import attributes, is_all_stock, load_other_weights, other_weights, put, root_of
from ding_like.policy.probing import probe, read_in_acting
from ding_like.policy.sequences import Transitions, cut_into_sequences, pad_sequences
from ding_like.spaces import space_from_dict
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError, ConfigError, MissingCodeError, PipelineError
from ding_like.utils.state import State, load_module
from ding_like.utils.storage import pack, unpack
from ding_like.utils.tree import Columns, Tree, tree_leaves, tree_map

if TYPE_CHECKING:
    from ding_like.envs import BaseEnvTimestep

_REPLAY_FLAGS = ("priority", "priority_IS_weight")
PolicyT = TypeVar("PolicyT", bound=PolicyInterface, covariant=True)


class View(Generic[PolicyT]):
    """Middleware takes a view, which says what it may do with the policy, and then uses `view.policy` on batches."""

    mode: ClassVar[str]

    def __init__(self, policy: PolicyT) -> None:
        self.policy = policy

    def reset(self, data_id: Iterable[int] | None = None) -> None:
        """Clear this view's recurrent state for these env ids, or for all envs.

        `collect_mode` and `eval_mode` each keep their own state for each env id. Snapshots include both.
        """
        data_id = None if data_id is None else list(data_id)
        if self.mode in self.policy.view_memories:
            self.policy.view_memories[self.mode].clear(data_id)
        self.policy.reset(data_id)

    def get_attribute(self, name: str) -> Any:
        """Return a setting by the last part of its key, such as `batch_size`, or an attribute of the policy."""
        section = self._section_of(name)
        if section is None or name == "model":
            return False if name in _REPLAY_FLAGS else getattr(self.policy, name)
        return getattr(section, name)

    def set_attribute(self, name: str, value: object) -> None:
        """Set an attribute of the policy. Settings and networks cannot be replaced."""
        if name == "cfg" or self._section_of(name) is not None or name in dict(self.policy.named_children()):
            raise ConfigError(
                f"'{name}' is fixed when the policy is built. Use a schedule, or build another policy and load this "
                "one's learn_mode.state_dict()."
            )
        setattr(self.policy, name, value)

    def _section_of(self, name: str) -> Section | None:
        settings = self.policy.settings
        sections = settings.learn, settings.collect, settings
        return next((section for section in sections if name in type(section).model_fields), None)

    def _parts(self) -> dict[str, nn.Module]:
        return self.policy.parts_for("acting", "warm_start")

    def state_dict(self) -> State:
        """Return the weights, the spaces and the normalisers, in types that `torch.load` accepts.

        The entry `model` can be loaded into the bare `nn.Module`.
        """
        policy, reads = self.policy, read_in_acting(self.policy)
        state: State = {name: part.state_dict() for name, part in self._parts().items()}
        state |= {"origin": dict(policy.origin), "others": other_weights(policy, reads)}
        state["needed"] = [key for key in state["others"] if root_of(key) in reads]
        state["attributes"], state["functions"] = attributes(policy, reads)
        return pack({"spaces": policy.describe_spaces()} | {name: part for name, part in state.items() if part})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the `state_dict` of any view, or the contents of a checkpoint."""
        state = unpack(dict(state))
        if "model" not in state:
            raise CheckpointError("The state has no 'model' entry. Pass a whole checkpoint, or {'model': weights}.")
        if state.get("spaces"):
            self.policy.bind(
                space_from_dict(state["spaces"]["observation"]), space_from_dict(state["spaces"]["action"])
            )
        if ("preprocess" in state) != bool(self.policy.has_spaces and self.policy.preprocess.state_dict()):
            raise CheckpointError(f"These weights need policy.obs_norm={str('preprocess' in state).lower()}.")
        self.policy.origin = state.get("origin", self.policy.origin) or {}
        for name, part in self._parts().items():
            if name in state:
                load_module(part, state[name], name)
        load_other_weights(self.policy, state.get("others", {}))
        if "spaces" in state and not isinstance(self, LearnView):  # Bare weights and warm starts need not be complete.
            _complete_for_acting(self.policy, state)

    def _by_env(self, act: Act, data: Mapping[Any, object]) -> dict[Any, Columns]:
        self.policy.require_spaces()
        memory = self.policy.view_memories[self.mode]
        output = memory.step(act, self._stacked(data.values()), data)

        def row(index: int) -> Columns:
            return tree_map(lambda column: torch.atleast_1d(torch.as_tensor(column[index])), output)

        rows = {env_id: row(index) for index, env_id in enumerate(data)}
        memory.hand_out(rows)
        return rows

    def _stacked(self, observations: Iterable[object]) -> Tree:
        return self.policy.observations.stack(list(map(ColumnOrder.of(self.policy).ordered, observations)))


def _complete_for_acting(policy: PolicyInterface, state: Mapping[str, Any]) -> None:
    """Load the rest of what acting used. Refuse a policy that would act with a part as it was first built."""
    saved, name = state.get("others", {}), type(policy).__name__
    put(policy, {key: saved[key] for key in state.get("needed", ())} | state.get("attributes", {}))
    if absent := [path for path in state.get("functions", ()) if vars(policy).get(path) is None]:
        raise MissingCodeError(
            f"{name} acted with {', '.join(absent)}, which no file can hold. Set that on the policy first, or pass "
            f"it: load_policy(path, functions={{'{absent[0]}': ...}}).",
            ["functions"],
        )
    if is_all_stock(policy):
        return
    reads = probe(policy).reads
    unloaded = {root_of(key) for key in other_weights(policy, reads) if key not in saved} & reads
    # The state of `learn_mode` has each network and parameter under its own name.
    by_name = {key: state[key] for key in unloaded & state.keys()} if "progress" in state else {}
    put(policy, by_name)
    if missing := sorted(unloaded - by_name.keys()):
        raise CheckpointError(
            f"{name} acts with {', '.join(missing)}, which the saved state lacks. `ding-like resume RUN`, or the run's "
            "script with runtime.resume=true, rewrites ckpt/final.pth.tar with every part. If a part is a constant "
            "buffer, register it with persistent=False."
        )


class EvalView(View[PolicyT]):
    """`policy.eval_mode`: acts deterministically."""

    mode = "eval_mode"

    def forward(self, data: Mapping[Any, object]) -> dict[Any, Columns]:
        """Map `{env_id: obs}` to `{env_id: {"action": ...}}`, deterministically.

        Actions are on the policy's scale, such as [-1, 1] for a Box. `policy.actions.to_env` converts a batch of them
        to the env's units.
        """
        return self._by_env(self.policy.exploit, data)


class CollectView(View[PolicyT]):
    """`policy.collect_mode`: acts with exploration, and turns the env's steps into training data.

    Middleware takes a view as an argument. You can also use the views in a training loop of your own:

    ```python
    import gymnasium

    from ding_like.envs import BaseEnvTimestep
    from ding_like.policy import PPOPolicy

    env = gymnasium.make("Pendulum-v1")
    policy = PPOPolicy({"learn": {"epoch_per_collect": 2, "batch_size": 64}})
    policy.bind(env.observation_space, env.action_space)
    collect = policy.collect_mode

    transitions, (obs, _) = [], env.reset(seed=0)
    for _ in range(128):
        output = collect.forward({0: obs})[0]
        action = policy.actions.to_env(output["action"][None])[0]
        next_obs, reward, terminated, truncated, _ = env.step(action)
        info = {"TimeLimit.truncated": truncated and not terminated}
        timestep = BaseEnvTimestep(next_obs, reward, terminated or truncated, info)
        transitions.append(collect.process_transition(obs, output, timestep))
        obs = env.reset()[0] if timestep.done else next_obs

    policy.set_env_step(0)  # Sets the schedules, as a pipeline's learner does.
    metrics = policy.learn_mode.forward(collect.get_train_sample(transitions))
    ```
    """

    mode = "collect_mode"
    collect_data = True
    """Set it to False for a player of a game whose moves should not be collected."""

    def forward(self, data: Mapping[Any, object], **kwargs: Any) -> dict[Any, Columns]:
        """Map `{env_id: obs}` to `{env_id: {"action": ...}}`, with exploration. DQN and its variants need `eps=`."""
        policy = self.policy
        return self._by_env(
            lambda obs, **state: policy.explore(obs, **state, **kwargs) | policy.postprocess_rollout(obs), data
        )

    def process_transition(self, obs: object, policy_output: Mapping[str, Any], timestep: "BaseEnvTimestep") -> Columns:
        """Return one transition, in the form that buffers and `learn_mode.forward` accept.

        Mark a time limit with `timestep.info["TimeLimit.truncated"]`. The last step of an episode clears that env's
        recurrent state.
        """
        pair = tree_map(torch.from_numpy, self._stacked([obs, timestep.obs]))
        if timestep.done:
            self.policy.view_memories[self.mode].clear_behind(policy_output)
        truncated = bool(timestep.done and timestep.info.get("TimeLimit.truncated", False))
        return {
            **{key: value for key, value in policy_output.items() if key != "next_state"},
            "obs": tree_map(lambda leaf: leaf[0], pair),
            "next_obs": tree_map(lambda leaf: leaf[1], pair),
            "reward": torch.tensor([float(torch.as_tensor(timestep.reward))]),
            "terminated": bool(timestep.done) and not truncated,
            "truncated": truncated,
            "done": bool(timestep.done),
        }

    def get_train_sample(self, transitions: Transitions) -> Batch | list[Batch]:
        """Turn one env's transitions, in time order, into a `Batch` to store or to learn from.

        This updates the normalisers, so pass each transition only once. For PPO and A2C it also adds the advantages.

        For R2D2 and IMPALA it returns a list of sequences. These have no burn-in, and n-step returns stop at the end of
        each sequence.
        """
        self.policy.require_spaces()
        batch = Batch.of(transitions).copy()
        if len(batch):
            self.policy.prepare(batch)
            if "episode_step" not in batch:
                # From these a buffer links n-step windows, and PPO sees whether rows still follow one another.
                starts = np.append(True, batch.done.numpy()[:-1])
                episodes = starts.cumsum() - 1
                batch["env_data_id"] = episodes
                batch["episode_step"] = np.arange(len(batch)) - np.flatnonzero(starts)[episodes]
        if self.policy.window is None:
            return batch
        return cut_into_sequences(batch, self.policy.window.length) if len(batch) else []


class LearnView(View[PolicyT]):
    """`policy.learn_mode`: updates the networks."""

    mode = "learn_mode"

    def forward(self, data: Transitions) -> Columns | list[Columns]:
        """Learn from a batch or a list of transitions, and return a dict of metrics.

        PPO and A2C return a list with one dict for each update. If `nstep` is above 1, the batch must come from
        `buffer.draw`.

        R2D2 and IMPALA also accept a list of sequences, each a `Batch` or a list of transitions from one episode. If a
        sequence is longer than R2D2's `learn_unroll_len`, its first steps are the burn-in.
        """
        self.policy.require_spaces()
        window = self.policy.window
        batch = Batch.of(data) if window is None or isinstance(data, Batch | Mapping) else pad_sequences(data, window)
        if not len(batch):
            raise PipelineError("learn_mode.forward was given no transitions. Collect some first.")
        checked = Batch.wrap(batch.arrays | {"action": self._checked(batch.arrays["action"])})
        return (self.policy.learn_together or self.policy.learn)(checked)

    def _checked(self, action: np.ndarray) -> np.ndarray:
        """An env's actions, stored in place of the policy's, would give a finite loss and learn nonsense."""
        try:
            conformed = self.policy.actions.conform(action)
            if self.policy.needs_bounded_actions and not np.abs(action).max() <= 1:
                raise ValueError("Actions must be from -1 to 1.")
        except ValueError as error:
            found = np.concatenate([leaf.ravel() for leaf in tree_leaves(action)])
            raise PipelineError(
                f"The actions run from {found.min():g} to {found.max():g}. {error} Store what collect_mode.forward "
                "returns, and convert it with policy.actions.to_env(...) only for the env."
            ) from None
        return conformed

    def monitor_vars(self) -> list[str]:
        """Return the names of the metrics."""
        return list(self.policy.metrics)

    def info(self) -> str:
        """Return the model's layers as text."""
        return str(self.policy.model)

    def _parts(self) -> dict[str, nn.Module]:
        return dict(self.policy.named_children())

    def state_dict(self) -> State:
        """Return what the other views save, plus the target networks, the optimisers and the update count."""
        progress = {"update_count": self.policy.update_count, "noise": self.policy.learn_noise.bit_generator.state}
        return super().state_dict() | pack(dict(self.policy.named_parameters(recurse=False), progress=progress))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the state of any view, or a checkpoint. A missing target network becomes a copy of the model."""
        super().load_state_dict(state)
        warn_of_dropped_scales(self.policy, state)
        for name, parameter in self.policy.named_parameters(recurse=False):
            if name in state:
                parameter.detach().copy_(state[name])
        if "progress" in state:
            self.policy.update_count = state["progress"]["update_count"]
            self.policy.learn_noise.bit_generator.state = state["progress"]["noise"]
        if "target_model" in self._parts() and "target_model" not in state:
            move_target(self.policy.get_submodule("target_model"), self.policy.model)


def warn_of_dropped_scales(policy: PolicyInterface, state: Mapping[str, Any]) -> None:
    for name, key in (("reward_scaler", "policy.reward_norm"), ("return_moments", "policy.learn.value_norm")):
        if name in state and name not in policy.parts_for("acting"):
            logging.getLogger("ding_like").warning(
                "These weights were trained with %s, which this policy lacks, so its values start on another scale.",
                key,
            )
