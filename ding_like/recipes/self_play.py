"""Self-play: online learning in a game, against the opponents that a league picks."""

from contextlib import ExitStack

from ding_like.config import ConfigTree
from ding_like.envs import GameManager, create_game_manager
from ding_like.framework import middleware as mw
from ding_like.framework.declarations import AnyMiddleware
from ding_like.league import League
from ding_like.policy import Policy
from ding_like.recipes.base import Recipe, UserParts
from ding_like.recipes.online import OnlineRecipe
from ding_like.recipes.pipeline import Pipeline
from ding_like.utils.errors import ConfigError


class SelfPlayRecipe(OnlineRecipe):
    title = "Self-play"
    supports = Recipe.supports

    def build(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        if given.envs is not None:
            raise ConfigError(
                "A league builds its games from the config. Name the game under env, without env_setting."
            )
        return super().build(given, cleanup)

    @staticmethod
    def create_envs(section: ConfigTree, role: str) -> GameManager:
        return create_game_manager(section, role)

    def more_parts(self, policy: Policy) -> dict[str, object]:
        self.league = League(self.cfg, policy.collect_mode)
        return {"league": self.league}

    def evaluator(self, policy: Policy, given: UserParts, cleanup: ExitStack) -> AnyMiddleware:
        return mw.battle_evaluator(self.cfg, policy.eval_mode, self.open_envs("evaluator", given, cleanup))

    def collector(self, policy: Policy, given: UserParts, cleanup: ExitStack) -> AnyMiddleware:
        return mw.BattleCollector(self.cfg, self.league, self.open_envs("collector", given, cleanup), self.warm_up)

    def describe(self) -> list[str]:
        return Recipe.describe(self)  # No stock env can take the place of a missing game.
