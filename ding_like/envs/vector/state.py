"""`Keeper` for the layers of a vector env, and for the envs inside it."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorWrapper

from ding_like.envs.single.env_state import Keeper, Loaded, only_own_state, stateful_layers
from ding_like.envs.vector.returns import spare_env
from ding_like.utils.state import State, has_state_dict


def vector_layers(env: Any) -> list[Any]:
    return [env, *vector_layers(env.env)] if isinstance(env, VectorWrapper) else [env]


class VectorState:
    def __init__(self, env: Any, description: dict[str, Any]) -> None:
        self._env, self._base, self.description = env, env.unwrapped, description
        members = self._base.envs if isinstance(self._base, SyncVectorEnv) else []
        self._members = [Keeper(stateful_layers(each), description) for each in members]
        self.names = [type(layer).__name__ for layer in vector_layers(env)]
        """The classes that make up the env. A whole state fits only the same ones."""
        self.names += self._members[0].names if members else []
        if has_state_dict(env):
            self._members = []
        self._outer = Keeper([env] if has_state_dict(env) else vector_layers(env), description)

    def save(self) -> dict[str, Any]:
        outer, members = self._outer.save(), [keeper.save() for keeper in self._members]
        whole = has_state_dict(self._env) or (type(self._env) is SyncVectorEnv and all(m["whole"] for m in members))
        return {"outer": outer, "members": members, "whole": whole}

    def from_older(self, whole_state: Any) -> dict[str, Any]:
        """Return what `save` would, from an older snapshot, which has a state only if that is whole."""
        if whole_state is not None and has_state_dict(self._env):
            return {"outer": only_own_state(self._env, whole_state), "members": [], "whole": True}
        members = whole_state if type(self._env) is SyncVectorEnv else None
        return {"outer": None, "members": members or [], "whole": whole_state is not None}

    def rewind(self, kept: State, replay_passed: bool) -> bool:
        return False  # A replay of a vector env resets its envs more often than the run did.

    def load(self, kept: State) -> Loaded:
        pairs = [*zip(self._members, kept["members"], strict=False), (self._outer, kept["outer"])]
        results = [keeper.load(saved) for keeper, saved in pairs if saved is not None]
        if isinstance(self._base, AsyncVectorEnv) and not kept["whole"]:
            with spare_env(self._base) as spare:
                if names := Keeper(stateful_layers(spare), {}).carried_over(spare):
                    results.append(Loaded(None, f"keeps {', '.join(names)} in workers that no snapshot reaches"))
        return Loaded(*(next(filter(None, (each[place] for each in results)), None) for place in range(2)))
