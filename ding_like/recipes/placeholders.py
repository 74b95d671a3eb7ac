"""What `show` builds a pipeline with, where the config still lacks an env or data, and no run folder may be made."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like import data
from ding_like.config import load_config
from ding_like.config.compile import complete_config
from ding_like.config.files.sources import open_source
from ding_like.config.kinds.offline import names_an_env, simulator_section
from ding_like.config.tree import CompleteConfig, ConfigTree, copy_tree
from ding_like.envs.factory import probe_spaces
from ding_like.framework.experiment import Experiment
from ding_like.framework.run_folder import RunFolder
from ding_like.paths import anchored
from ding_like.policy import Policy
from ding_like.spaces import ObservationLayout, action_spec
from ding_like.utils.tree import tree_map

_ROWS, _EPISODE = 64, 4


class _Unopened(Experiment):
    """What middleware read of a run while they are built. It creates and locks nothing."""

    def __init__(self, cfg: CompleteConfig) -> None:
        self.cfg, self.resumed, self.has_begun = cfg, False, False
        self._asked_for, self._place = [], RunFolder(anchored(cfg.exp_name), self._note_move)


@contextmanager
def unopened_run(cfg: CompleteConfig) -> Iterator[None]:
    earlier, Experiment.current = Experiment.current, _Unopened(cfg)
    try:
        yield
    finally:
        Experiment.current = earlier


def with_some_env(cfg: CompleteConfig, policy_class: type[Policy]) -> CompleteConfig:
    """Return the config with an env that the algorithm can act in. The stages are the same for any other."""
    env_id = "CartPole-v1" if "discrete" in policy_class.action_kinds else "Pendulum-v1"
    env = {"env_id": env_id, "n_evaluator_episode": cfg.env.n_evaluator_episode}
    return load_config(_without_shapes(cfg) | {"env": env})


def with_some_simulator(cfg: CompleteConfig) -> CompleteConfig:
    return load_config(_without_shapes(cfg) | {"simulator": {"env_id": "Pendulum-v1"}, "data": {}})


def with_some_data(cfg: CompleteConfig, policy_class: type[Policy]) -> tuple[CompleteConfig, "data.Dataset"]:
    """Return a few rows with rewards, in the env's spaces if there is one, and the config for them."""
    if names_an_env(section := simulator_section(cfg.env, cfg.simulator)):
        observed, acted = probe_spaces(ConfigTree(section))
    else:
        observed = spaces.Box(-1, 1, (2,))
        acted = spaces.Discrete(2) if "discrete" in policy_class.action_kinds else spaces.Box(-1, 1, (1,))
        cfg = complete_config(open_source(_without_shapes(cfg)), spaces=(observed, acted))
    actions, rows = action_spec(acted), np.arange(_ROWS)
    obs = tree_map(lambda leaf: leaf.repeat(_ROWS, 0), ObservationLayout(observed).stack([observed.sample()]))
    columns = {
        "obs": obs,
        "next_obs": obs,
        "action": actions.scale(actions.sample(np.random.default_rng(0), _ROWS)),
        "reward": rows / _ROWS,
        "terminated": rows % _EPISODE == _EPISODE - 1,
    }
    return cfg, data.Dataset.from_columns(columns, observed, acted)


def _without_shapes(cfg: CompleteConfig) -> dict[str, Any]:
    """The model goes too, as it may be made for the user's own spaces."""
    tree: dict[str, Any] = copy_tree(cfg)
    tree["policy"]["model"] = {}
    if tree["reward_model"]:
        tree["reward_model"]["obs_shape"] = None
    return tree
