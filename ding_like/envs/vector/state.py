"""`StateSaver` for the layers of a vector env, and for the envs inside it."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ding_like.envs.single.adapter import layers
from ding_like.envs.single.env_state import Loaded, StateSaver, only_own_state, stateful_layers
from ding_like.envs.vector.returns import members_of, probe_env
from ding_like.utils.state import State, has_state_dict


class VectorState:
    def __init__(self, env: VectorEnv, description: dict[str, Any]) -> None:
        self._env, self._base, self.description = env, env.unwrapped, description
        members = members_of(self._base)
        self._members = [StateSaver(stateful_layers(each), description) for each in members]
        self.names = [type(layer).__name__ for layer in layers(env)]
        """The classes that make up the env. A whole state fits only the same ones."""
        self.names += self._members[0].names if members else []
        if has_state_dict(env):
            self._members = []
        self._outer = StateSaver([env] if has_state_dict(env) else layers(env), description)

    def save(self) -> State:
        outer, members = self._outer.save(), [saver.save() for saver in self._members]
        whole = has_state_dict(self._env) or (type(self._env) is SyncVectorEnv and all(m["whole"] for m in members))
        return {"outer": outer, "members": members, "whole": whole}

    def from_older(self, whole_state: object) -> State:
        """Return what `save` would, from an older snapshot, which has a state only if that is whole."""
        if whole_state is not None and has_state_dict(self._env):
            return {"outer": only_own_state(self._env, whole_state), "members": [], "whole": True}
        members = whole_state if type(self._env) is SyncVectorEnv else None
        return {"outer": None, "members": members or [], "whole": whole_state is not None}

    def rewind(self, kept: State, replay_passed: bool) -> bool:
        return False  # A replay of a vector env resets its envs more often than the run did.

    def load(self, kept: State) -> Loaded:
        pairs = [*zip(self._members, kept["members"], strict=False), (self._outer, kept["outer"])]
        results = [saver.load(saved) for saver, saved in pairs if saved is not None]
        if isinstance(self._base, AsyncVectorEnv) and not kept["whole"]:
            with probe_env(self._base) as probe:
                if names := StateSaver(stateful_layers(probe), {}).carried_over(probe):
                    results.append(
                        Loaded(None, f"keeps {', '.join(names)} in workers, where a snapshot cannot save it")
                    )
        return Loaded(*(next(filter(None, (each[place] for each in results)), None) for place in range(2)))
