"""Recording a trained policy's steps, for `ding-like collect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like.data import datasets
from ding_like.data.datasets.writers import check_target
from ding_like.framework.middleware.offline import collected_dataset, require_savable
from ding_like.paths import anchored
from ding_like.recipes.trained.scoring import open_player
from ding_like.rollout.loop import roll_out
from ding_like.spaces import MASK, action_spec, true_bounds
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream
from ding_like.utils.tree import Columns, Tree


def record(
    run: Path, steps: int, out: Path, epsilon: float, seed: int, overrides: Sequence[str] = (), force: bool = False
) -> datasets.Dataset:
    """Write `steps` transitions of one env as a Minari dataset. The last episode may be cut, and is then truncated."""
    check_target(out := anchored(out), force)
    rng = random_stream(seed, "recording", "actions")
    with open_player(run, 1, seed, overrides) as player, isolated_randomness(derive_seed(seed, "recording", "globals")):
        env, actions = player.env, action_spec(true_bounds(player.env.action_space))
        require_savable(actions.space)

        def act(obs: Tree) -> Columns:
            output = player.act(obs)  # Even if it is not used, as a recurrent policy must see every step.
            if rng.random() >= epsilon:
                return output
            mask = obs[MASK] if player.policy.masked and isinstance(obs, dict) else None
            return {"action": actions.sample(rng, 1, mask)}

        env.launch()
        rows = roll_out(env, act, steps, ("action",)).batch
        dataset = collected_dataset(rows, env.observation_space, env.action_space)
    algorithm = str(player.policy.settings.type)
    datasets.write_minari(dataset, out, _env_spec(player.env_cfg), force=force, algorithm_name=algorithm)
    return dataset


def _env_spec(env_cfg: dict[str, Any]) -> EnvSpec | None:
    """Return what Minari rebuilds the env from, if Gymnasium's registry alone can do that."""
    plain = not env_cfg["type"] and not env_cfg["kwargs"] and env_cfg.get("env_wrapper", "default") == "default"
    return gymnasium.registry.get(env_cfg["env_id"]) if plain else None
