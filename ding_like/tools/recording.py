"""Recording the steps of a policy, `random` or a function, for `ding-like collect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like.data import datasets
from ding_like.data.datasets.writers import check_target
from ding_like.envs.core.measures import column_of
from ding_like.framework.middleware.offline import require_savable
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.recipes.trained.players import Setup, open_player
from ding_like.recipes.trained.scoring import seeded_acting
from ding_like.rollout.loop import roll_out_rows
from ding_like.spaces import MASK, action_spec, has_mask, true_bounds
from ding_like.utils.streams import derive_seed, isolated_randomness, random_stream
from ding_like.utils.tree import Columns, Tree


def record(
    run: str | Path,
    steps: int,
    out: Path,
    epsilon: float,
    seed: int,
    overrides: Sequence[str] = (),
    force: bool = False,
    setup: Setup = Setup(),  # noqa: B008 (a tuple)
) -> datasets.Dataset:
    """Write `steps` transitions of one env as a Minari dataset. The last episode may be cut, and is then truncated."""
    check_target(out := anchored(out), force)
    rng, global_seed = random_stream(seed, "recording", "actions"), derive_seed(seed, "recording", "globals")
    with (
        open_player(run, 1, overrides, setup) as player,
        isolated_randomness(global_seed),
    ):
        env, actions = player.env, action_spec(true_bounds(player.env.action_space))
        require_savable(actions.space)
        masked = has_mask(env.observation_layout, actions)
        with seeded_acting(player.actor, env, 1, seed, player.may_compile) as (own_act, units, _):

            def act(obs: Tree) -> Columns:
                output = own_act(obs)  # Even if it is not used, as an actor with memory must see every step.
                if rng.random() >= epsilon:
                    return output
                drawn = actions.sample(rng, 1, obs[MASK] if masked and isinstance(obs, dict) else None)
                return {"action": drawn if units.space == actions.space else units.from_env(actions.scale(drawn))}

            env.launch()
            rows = roll_out_rows(env, act, steps, ("action",)).arrays
        columns = rows | {"action": units.scale(rows["action"])}
        dataset = datasets.Dataset.from_columns(columns, env.observation_space, actions.space)
    algorithm = str(player.actor.settings.type if isinstance(player.actor, Policy) else run)
    infos = {key: rows[column_of(key)] for key in env.info_keys}  # One env's rows keep their order in a dataset.
    spec = _env_spec(env.section or {})
    datasets.write_minari(dataset, out, spec, force=force, infos=infos, algorithm_name=algorithm)
    return dataset


def _env_spec(env_cfg: dict[str, Any]) -> EnvSpec | None:
    """Return what Minari rebuilds the env from, if Gymnasium's registry alone can do that."""
    plain = not env_cfg["type"] and not env_cfg["kwargs"] and env_cfg.get("env_wrapper", "default") == "default"
    return gymnasium.registry.get(env_cfg["env_id"]) if plain else None
