import pytest

from ding_like.config import load_config, save_config
from ding_like.config.kinds import RUN_KINDS, Language, Offline, Online, SelfPlay, kind_of
from ding_like.config.problems import Problems
from ding_like.config.schema import Count, RunConfig, Schedule, Section
from ding_like.utils import ConfigError


class PlanningConfig(Section):
    depth: Count = 2
    label: str = "a"
    rate: float | Schedule = 0.1


class PlanningRunConfig(RunConfig):
    planning: PlanningConfig = PlanningConfig()


class Planning(Online):
    Config = PlanningRunConfig

    @classmethod
    def matches(cls, tree):
        return "planning" in tree


@pytest.fixture
def planning(monkeypatch):
    monkeypatch.setitem(RUN_KINDS._entries, "planning", Planning)


@pytest.mark.parametrize(
    ("tree", "kind"),
    [
        ({}, Online),
        ({"policy": {"type": "dqn"}, "league": None}, Online),
        ({"policy": {"type": "dqn"}, "data": {}}, Online),
        ({"policy": {"type": "ppo"}, "league": {}}, SelfPlay),
        ({"policy": {"type": "cql"}}, Offline),
        ({"policy": {"type": "gone"}, "data": {}}, Offline),
        ({"policy": {"type": "dpo"}, "data": {}}, Language),
    ],
)
def test_the_kind_follows_from_the_keys_that_stored_configs_have(tree, kind):
    assert kind_of(tree) is kind


def test_a_registered_kind_has_its_section_completed_overridden_and_saved(planning):
    cfg = load_config({"policy": {"type": "dqn"}, "planning": {"depth": 3}}, ["planning.label=007"])
    assert cfg.planning == {"depth": 3, "label": "007", "rate": 0.1}
    save_config(cfg, "saved.yaml")
    assert load_config("saved.yaml") == cfg
    assert "planning" not in load_config("dqn")


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("planning.dept=1", "Did you mean 'planning.depth'"),
        ("planning.rate={start: 1, end: 0}", "planning.rate is a schedule with no length"),
        ("data.path=log.csv", "is for the offline algorithms"),
    ],
)
def test_a_registered_kind_gets_the_usual_errors(planning, override, words):
    with pytest.raises(ConfigError, match=words):
        load_config({"policy": {"type": "dqn"}, "planning": {}, "max_env_step": None}, [override])


def test_a_league_refuses_an_offline_algorithm_and_says_nothing_else():
    with pytest.raises(ConfigError, match=r"^A league takes neither"):
        load_config({"policy": {"type": "cql"}, "league": {}, "data": {"path": "log.csv"}})


def test_a_lone_problem_keeps_its_class():
    class Special(ConfigError): ...

    problems = Problems()
    with problems.gather():
        raise Special("One.")
    with pytest.raises(Special):
        problems.raise_any()
    problems.add("Two.")
    with pytest.raises(ConfigError, match=r"2 problems:\n- One.\n- Two"):
        problems.raise_any()
