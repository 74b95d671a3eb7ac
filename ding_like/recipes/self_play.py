"""Self-play: online learning in a game, against the opponents that a league picks."""

from contextlib import ExitStack, closing

from ding_like.config.tree import ConfigTree
from ding_like.envs import GameManager, create_game_manager
from ding_like.framework import VoidMiddleware
from ding_like.framework import middleware as mw
from ding_like.framework.declarations import AnyMiddleware
from ding_like.league import League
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
        cfg, policy = self.cfg, self.build_policy(given)
        league = League(cfg, policy.collect_mode)

        def games(role: str) -> GameManager:
            return cleanup.enter_context(closing(self.create_envs(cfg.env, role)))

        evaluator: AnyMiddleware = VoidMiddleware()
        if cfg.env.n_evaluator_episode:
            evaluator = mw.battle_evaluator(cfg, policy.eval_mode, games("evaluator"))
        collector = mw.BattleCollector(cfg, league, games("collector"), cfg.policy.get("random_collect_size", 0))
        pipeline = self.pipeline_around(policy, evaluator, collector, given, cleanup)
        pipeline.parts["league"] = league
        return pipeline

    @staticmethod
    def create_envs(section: ConfigTree, role: str) -> GameManager:
        return create_game_manager(section, role)

    def describe(self) -> list[str]:
        return Recipe.describe(self)  # No stock env can take the place of a missing game.
