"""Learning from an env: on-policy from each collection, or off-policy from a replay buffer."""

from contextlib import ExitStack, closing

from ding_like import data, reward_model
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.own_keys import without_own_keys
from ding_like.envs import make_env
from ding_like.framework import VoidMiddleware
from ding_like.framework import middleware as mw
from ding_like.framework.declarations import AnyMiddleware
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.policy import Policy
from ding_like.recipes.base import Recipe, UserParts
from ding_like.recipes.pipeline import Pipeline, Stage, envs_of
from ding_like.recipes.placeholders import with_some_env
from ding_like.utils.errors import ConfigError
from ding_like.utils.router import router
from ding_like.utils.streams import isolated_randomness


class OnlineRecipe(Recipe):
    title = "An online run"
    supports = Recipe.supports | {"ray"}

    def build(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        cfg, policy = self.cfg, self.build_policy(given)
        evaluator: AnyMiddleware = VoidMiddleware()
        if cfg.env.n_evaluator_episode:
            evaluator = mw.interaction_evaluator(cfg, policy.eval_mode, self.open_envs("evaluator", given, cleanup))
        kind = mw.EpisodeCollector if cfg.policy.collect.n_episode else mw.StepCollector
        envs = self.open_envs("collector", given, cleanup)
        collector = kind(cfg, policy.collect_mode, envs, cfg.policy.get("random_collect_size", 0))
        return self.pipeline_around(policy, evaluator, collector, given, cleanup)

    def pipeline_around(
        self, policy: Policy, evaluator: AnyMiddleware, collector: AnyMiddleware, given: UserParts, cleanup: ExitStack
    ) -> Pipeline:
        """Return the pipeline in which `policy` learns from what `collector` gathers."""
        cfg, on_policy = self.cfg, policy.data_spec.on_policy
        buffer = None if on_policy else data.DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size)
        stages = [Stage("evaluator", evaluator)]
        if policy.epsilon_greedy:
            stages.append(Stage("exploration", mw.eps_greedy_handler(cfg)))
        if without_own_keys(cfg.env).get("schedule") and (envs := envs_of(collector)) is not None:
            stages.append(Stage("scheduler", mw.env_scheduler(cfg, envs)))
        stages.append(Stage("collector", collector))
        if (rnd := self._curiosity(policy, given)) is not None:
            if buffer is None:  # A collection is judged before the predictor has learned it.
                stages.append(Stage("reward_estimator", mw.reward_estimator(cfg, rnd)))
            stages.append(Stage("reward_trainer", mw.trainer(cfg, rnd)))
        if buffer is None:
            stages.append(Stage("gae", mw.gae_estimator(cfg, policy.collect_mode)))
            stages.append(Stage("learner", mw.multistep_trainer(policy.learn_mode)))
        else:
            stages.append(Stage("pusher", mw.data_pusher(cfg, buffer)))
            if cfg.policy.other.get("her") is None:
                learner = mw.OffPolicyLearner(cfg, policy.learn_mode, buffer, rnd)
            else:
                learner = mw.HERLearner(cfg, policy.learn_mode, buffer, her := self._hindsight(given, cleanup))
                if router.is_worker and isinstance(collector, RolloutCollector):  # Here the learner cannot ask for it.
                    collector.env.add_extras(her.goals.info_to_store())
            stages += [Stage("fetcher", learner.fetcher), Stage("learner", learner)]
        return Pipeline([*stages, *self.last_stages(policy)], policy, buffer=buffer, buffer_=buffer)

    def describe(self) -> list[str]:
        if names_an_env(self.cfg.env):
            return super().describe()
        with isolated_randomness(self.cfg.seed):
            complete = type(self)(with_some_env(self.cfg, self.policy_class))
        return ["The config still needs env.env_id.", *complete.describe()]

    def _curiosity(self, policy: Policy, given: UserParts) -> "reward_model.RndRewardModel | None":
        if (section := self.cfg.get("reward_model")) is None:
            return None
        if section.intrinsic_reward_type == "new" and not (self.cfg.middleware or given.middleware):
            raise ConfigError(
                "reward_model.intrinsic_reward_type is 'new', but no algorithm reads the column intrinsic_reward. "
                "Use 'add', or add a middleware that reads it."
            )
        return reward_model.RndRewardModel(section, str(policy.device), observation_space=policy.observations.space)

    def _hindsight(self, given: UserParts, cleanup: ExitStack) -> "reward_model.HerRewardModel":
        """HER calls the `compute_reward` of an env in this process, if there is one."""
        from ding_like.reward_model.goals import find_goal_env

        try:
            with isolated_randomness():
                env = make_env(self.cfg.env) if given.envs is None else given.envs.single(self.cfg.env)
        except ConfigError:  # The collector was built, so this is a batched or pooled env, which has no single copy.
            goal_env = None
        else:
            goal_env = find_goal_env(cleanup.enter_context(closing(env)))
        return reward_model.HerRewardModel(self.cfg.policy.other.her, env=goal_env)
