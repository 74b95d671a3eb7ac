"""One env, given in every form."""

from functools import cache, partial

import gymnasium
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.utils.errors import ConfigError
from tests.recipes.given.support import Room, config, learn, make_room
from tests.recipes.same_run import differences

ID, SUPPORT = "CartPole-v1", "tests.recipes.given.support"


def cartpole():
    return gymnasium.make(ID)


def sb3(name, wrapper=None):
    vec_env = pytest.importorskip("stable_baselines3.common.vec_env")
    from stable_baselines3.common.env_util import make_vec_env

    start = {"start_method": "fork"} if name == "SubprocVecEnv" else {}
    env = make_vec_env(ID, 2, vec_env_cls=getattr(vec_env, name), vec_env_kwargs=start)
    return getattr(vec_env, wrapper)(env) if wrapper else env


TWO = {
    "lambda": lambda: lambda: gymnasium.make(ID),
    "instances": lambda: [cartpole(), cartpole()],
    "class": lambda: CartPoleEnv,
    "function": lambda: cartpole,
    "partial": lambda: partial(gymnasium.make, ID),
    "spec": lambda: gymnasium.spec(ID),
    "mixed": lambda: [ID, lambda: gymnasium.make(ID)],
    "base_envs": lambda: [DingEnvWrapper(cartpole()), DingEnvWrapper(cartpole())],
    "sync": lambda: gymnasium.make_vec(ID, 2, "sync"),
    "wrapped_sync": lambda: gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec(ID, 2, "sync")),
    "async": lambda: gymnasium.make_vec(ID, 2, "async"),
    "vector_factory": lambda: lambda: gymnasium.make_vec(ID, 2, "sync"),
    "sized_factory": lambda: lambda num_envs: gymnasium.make_vec(ID, num_envs, "sync"),
    "manager": lambda: BaseEnvManagerV2([cartpole] * 2),
    "sb3_dummy": lambda: sb3("DummyVecEnv"),
    "sb3_monitor": lambda: sb3("DummyVecEnv", "VecMonitor"),
    "sb3_workers": lambda: sb3("SubprocVecEnv"),
}


@cache
def by_id():
    return learn(ID, "by_id", 96, collector_env_num=2)


@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
@pytest.mark.quick_cases("lambda", "wrapped_sync")
@pytest.mark.parametrize("form", TWO)
def test_every_form_learns_the_weights_of_the_id_in_two_parts(form):
    given = GivenEnvs(TWO[form]())
    assert differences(by_id(), learn(given, steps=48, collector_env_num=2))
    assert differences(by_id(), learn(given, steps=96, resume=True, collector_env_num=2)) == []


@pytest.mark.parametrize(
    ("env", "names", "is_complete"),
    [
        (ID, {"env_id": ID}, True),
        (Room, {"env_id": f"{SUPPORT}:Room"}, True),
        (make_room, {"env_id": f"{SUPPORT}:make_room"}, True),
        (partial(Room, target=2.0), {"env_id": f"{SUPPORT}:Room", "kwargs": {"target": 2.0}}, True),
        (partial(Room, 2.0), {"env_id": None}, False),
        (lambda: Room(2.0), {"env_id": f"{SUPPORT}:Room", "kwargs": {"target": 2.0}}, False),
        (lambda: gymnasium.make(ID, max_episode_steps=9), {"env_id": ID, "kwargs": {"max_episode_steps": 9}}, False),
        (lambda: type("Local", (Room,), {})(), {"env_id": None}, False),
    ],
)
def test_the_section_names_the_env_as_far_as_it_can(env, names, is_complete):
    given = GivenEnvs(env)
    assert given.section == {"type": None, **names} and (given.source is None) == is_complete


@pytest.mark.parametrize(
    "give", [lambda env: env, lambda env: lambda: env, lambda env: lambda: gymnasium.wrappers.TimeLimit(env, 9)]
)
def test_an_instance_is_stepped_itself_only_for_training_and_stays_open(give):
    learn(give(env := Room()))
    assert (env.steps, env.closes) == (48, 0)


def test_each_role_has_its_own_instance():
    learn(GivenEnvs(env := Room(), judge := Room()))
    assert (env.steps, judge.steps, judge.closes) == (48, 10, 0)  # One episode at the start, and one at the end.


def test_arguments_go_to_what_takes_them():
    given = GivenEnvs(lambda target: Room(target), lambda: Room(7.0))
    section = config(given, kwargs={"target": 3.0}).env
    assert [given.manager(section, role).env_ref.unwrapped.target for role in ("collector", "evaluator")] == [3, 7]
    given = GivenEnvs(Room(2.0), Room)  # The arguments that only name the instance are not the other env's.
    assert given.manager(config(given).env, "evaluator").env_ref.unwrapped.target == 1


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"collector_env_num": 4}, "collector_env_num is 4, but 1 env was given"),
        ({"n_evaluator_episode": 2}, "Give a second one as eval_env="),
        ({"kwargs": {"target": 2.0}}, "target cannot reach an env that is built already"),
        ({"manager": {"type": "subprocess"}}, "this Room is built already"),
    ],
)
def test_what_an_instance_cannot_do_is_refused_before_the_run(keys, words):
    with pytest.raises(ConfigError, match=words):
        config(GivenEnvs(Room()), **keys)


def test_bad_envs_are_refused():
    env = Room()
    for arguments, words in [
        ((env, lambda: gymnasium.wrappers.TimeLimit(env, 9)), "env and eval_env are the same object"),
        (([env, env],), "one env twice"),
        ((3,), "3 is not an env"),
        (([],), "is not an env"),
    ]:
        with pytest.raises(ConfigError, match=words):
            GivenEnvs(*arguments)


@pytest.mark.slow
def test_vec_normalize_is_refused_with_what_to_set():
    with pytest.raises(ConfigError, match=r"env\.venv.*policy\.obs_norm"):
        GivenEnvs(sb3("DummyVecEnv", "VecNormalize"))
