"""MOPP: planning in a learned env."""

from collections.abc import Mapping
from typing import Any

from gymnasium.spaces import Box
from torch import nn

from ding_like.agents.offline.arguments import Spaces
from ding_like.agents.offline.lea_env import LeaEnv
from ding_like.agents.offline.policy_agent import ACTOR, CRITICS, TARGETS, PolicyAgent, Role
from ding_like.agents.offline.replay import ReplayBuffer
from ding_like.config.algorithms.mopp import PlanConfig
from ding_like.model.template.planning import MOPPModel
from ding_like.policy.offline.mopp import MOPPPolicy
from ding_like.utils.errors import CheckpointError

_DYNAMICS = Role(
    "_dynamics", "model.dynamics_hidden_size_list", "model.dynamics_num", rate=1e-3, widths=(200, 200), networks=3
)


class MOPPAgent(PolicyAgent):
    """MOPP (Zhan et al., 2022): plans each action in a learned model.

    Give a fitted or loaded `LeaEnv` as `env`. The agent shares that model and does not train it. `save` includes the
    model, and `restore` overwrites it. With any other env, or none, the agent learns its own model in the role `f`
    (three networks of `[200, 200]`, learning rate 1e-3).

    The other roles are `q` (two critics) and `p` (three networks). The arguments are the `plan` keys of `mopp` in the
    config reference. `uncertainty_percentile` is taken over the latest 4,096 training rows.

    Each row of a batch of states keeps its own plan. Call the policy's `reset()` when episodes begin, with the indices
    of the rows if only some do.

    Here `data` is a `ReplayBuffer` of transitions from Pendulum:

    ```python
    import numpy as np

    from ding_like.agents.offline import LeaEnv, MOPPAgent

    config = {"state_dim": 3, "action_dim": 1, "action_min": -2, "action_max": 2}
    learned = LeaEnv(config | {"ckpt_path": "out/env.pth"})
    print(learned.fit(data, steps=20))

    planner = MOPPAgent(env=learned, train_data=data)
    planner.train_step()
    act = planner.test_policies["main"]
    act.reset()
    assert act(np.zeros((4, 3))).shape == (4, 1)
    ```
    """

    _name, _algorithm = "mopp", MOPPPolicy
    _roles = {"q": CRITICS} | {"p": ACTOR._replace(count_key="model.actor_num", networks=3)}
    _keys = TARGETS | {name: f"plan.{name}" for name in PlanConfig.model_fields}

    def __init__(
        self,
        pred_len: int = 4,
        pop_size: int = 100,
        kappa: float = 0.3,
        noise_sigma: float = 0.25,
        beta: float = 0.0,
        n_action_samples: int = 10,
        maxq: bool = True,
        use_value_fn: bool = True,
        d_uncertainty_threshold: float | None = None,
        uncertainty_percentile: float = 85,
        **kwargs: object,
    ) -> None:
        super().__init__(locals(), **kwargs)

    def _get_modules(self) -> Any:
        self._learned = self._env if isinstance(self._env, LeaEnv) else None
        if self._learned is None:
            self._roles = self._roles | {"f": _DYNAMICS}
        return super()._get_modules()

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"learn.train_dynamics": self._learned is None}

    def _make_model(self, settings: dict[str, Any]) -> nn.Module:
        model = MOPPModel(**settings)
        if self._learned is not None:
            model.dynamics = self._learned._dynamics
        return model

    def _check_data(self) -> ReplayBuffer | None:
        if self._learned is not None and self._train_data is not None:
            self._learned._require_fitted()
        return super()._check_data()

    def _before_acting(self) -> None:
        if self._learned is not None:
            self._learned._require_fitted()
            # Past `Module.__setattr__`, which would make a user's network a part of the saved policy.
            vars(self._policy).update(_functions_of(self._learned))

    def _own_state(self) -> dict[str, Any]:
        functions = [name for name, given in _functions_of(self._learned).items() if given]
        return {"learned_env": None if self._learned is None else self._learned._shape(), "functions": functions}

    def _check_own_state(self, state: Mapping[str, Any]) -> None:
        _require_functions(state, self._learned)

    def _load_own_state(self, state: Mapping[str, Any]) -> None:
        if self._learned is not None:
            self._learned._adopt_bounds(self._action_space)

    def _knows_bounds(self) -> bool:
        return super()._knows_bounds() if self._learned is None else self._learned._has_own_bounds

    @classmethod
    def _env_for(cls, content: Mapping[str, Any], env: object) -> object:
        env = super()._env_for(content, env)
        if isinstance(env, LeaEnv) or (shape := content["own"].get("learned_env")) is None:
            return env
        _require_functions(content["own"], None)
        box = Spaces.of(env).action_space
        assert isinstance(box, Box)
        return LeaEnv({**shape, "action_min": box.low, "action_max": box.high})


def _functions_of(env: LeaEnv | None) -> dict[str, object]:
    return {} if env is None else {"done_fn": env.done_fn, "reward_fn": env.reward_fn}


def _require_functions(state: Mapping[str, Any], env: LeaEnv | None) -> None:
    for name in state["functions"]:
        if _functions_of(env).get(name) is None:
            raise CheckpointError(f"The agent planned with a {name}, which no file holds. Give a LeaEnv that has it.")
