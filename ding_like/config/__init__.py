"""Load, validate and save configs.

### Configs in a script

A script builds its own pipeline, so the config could disagree with what runs. `task.run()` compares the two, so that
the saved `config.yaml` describes the real run.

- **The script builds a part with its own values**, such as envs, a built-in model, a buffer, a warm-up or a
  `termination_checker`. `config.yaml` records those values. A warning names any setting of yours that they replace.
- **The script does not pass on** `max_env_step`, `max_train_iter`, `train_epoch` or `random_collect_size`. The value
  still applies if you set it, in your own config or an override. A built-in config's value is recorded as off.
- **The script has no part for** `middleware`, `reward_model`, `league`, `policy.other.her` or
  `policy.collect.n_episode`. That is an error if you set the key. Otherwise it is recorded as off.
- **The script sets** `runtime.profile` or `runtime.snapshot_seconds` without calling `ding_init`. That is an error.
- **The script changes `cfg`** after building the part that reads the key, or during the run. That is an error.

In a DI-engine config, only overrides are treated as set by you, because DI-engine's scripts ignore those keys too.
What your own functions and networks do with the config is not checked.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.config.compile import compile_config, load_config
    from ding_like.config.files.readers import read_config
    from ding_like.config.files.saving import save_config
    from ding_like.config.tree import CompleteConfig, ConfigTree
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = ["CompleteConfig", "ConfigTree", "compile_config", "load_config", "read_config", "save_config"]
