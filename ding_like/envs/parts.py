"""The keys of `info` for an env that cuts its episodes into parts for learning, such as a game into its lives."""

from ding_like.envs.single.returns import CONTINUES, WHOLE_LENGTH

__all__ = ["CONTINUES", "WHOLE_LENGTH"]
