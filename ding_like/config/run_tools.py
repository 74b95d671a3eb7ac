"""What `compile_config`, `ding_init` and the task need of policies and middleware, which they may not import."""

from ding_like.utils.registry import Registry

RUN_TOOLS = Registry(
    "run tool",
    prepare_config="ding_like.framework.settings.run:prepare_config",
    following_config="ding_like.framework.settings.run:following_config",
)
