"""The docs' page of keywords. `python -m ding_like.api.reference` prints it."""

from collections import defaultdict
from collections.abc import Iterator

from ding_like.api import algorithms
from ding_like.api.agent import Agent, OfflineAgent
from ding_like.api.signatures import keyword_types, meanings
from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.keys import SchemaKeys
from ding_like.config.spellings.table import UNSUPPORTED, Keyword, keywords_of
from ding_like.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY

COMMAND = "python -m ding_like.api.reference > docs/reference/keywords.md"
_HEAD = f"""<!-- Generated from the docstrings in ding_like/api/keywords.py. Edit those, and run: {COMMAND} -->

# Keywords

This page lists the keyword arguments of `PPO`, `SAC` and the other agents. A keyword that also exists in
Stable-Baselines3 or d3rlpy has the same meaning and units here, but its default may differ. To see an algorithm's
defaults, run `ding-like show ppo`.

```python
import ding_like

agent = ding_like.PPO("CartPole-v1", n_steps=64, gamma=0.9, overrides={{"policy.learn.value_norm": True}})
```

Pass any [setting that has no keyword](config.md) in `overrides`.

Keywords also work on the command line, as in `ding-like train ppo env.env_id=CartPole-v1 gamma=0.9`. In a config file,
write the config key instead. Its units can differ from the keyword's.
"""


def agent_classes() -> list[type[Agent]]:
    return [getattr(algorithms, name) for name in algorithms.__all__]


def table_of(algorithm: str) -> dict[str, Keyword]:
    """Return the keywords that an algorithm takes with its built-in model."""
    policy_class = POLICY_REGISTRY.get(algorithm)
    keys = SchemaKeys(policy_class.Config, keyword_parameters(MODEL_REGISTRY.get(policy_class.default_model))[0])
    return keywords_of(keys, policy_class.data_spec.offline)


def _blocks() -> Iterator[str]:
    classes = agent_classes()
    users: dict[tuple[str, str], list[type[Agent]]] = defaultdict(list)
    homes: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for each in classes:
        table = table_of(each.algorithm)
        for name, meaning in meanings(keyword_types(each.__init__)).items():
            users[name, meaning].append(each)
            homes[name, meaning] |= {f"`{table[name].home}`": None} if name in table else {}
    offline = [each for each in classes if issubclass(each, OfflineAgent)]
    groups = {
        "Every algorithm": classes,
        "Online": [each for each in classes if each not in offline],
        "Offline": offline,
    }
    sections: dict[str, list[str]] = {title: [] for title in (*groups, "Some algorithms")}
    for (name, meaning), those in users.items():
        title = next((title for title, group in groups.items() if group == those), None)
        cells = [f"`{name}`", meaning, " or ".join(homes[name, meaning])]
        cells += [] if title else [", ".join(each.__name__ for each in those)]
        sections[title or "Some algorithms"].append(_line(*cells))
    for title, lines in sections.items():
        heads = ["Keyword", "Meaning", "Config key", *([] if title in groups else ["Algorithms"])]
        yield from (f"## {title}", _table(heads, lines if title in groups else sorted(lines)))

    known = {name for name, _ in users}
    advice: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in UNSUPPORTED if name not in known):
        advice[UNSUPPORTED[name].advice].append(f"`{name}`")
    yield "## Not supported"
    yield "These keywords raise an error, unless the value changes nothing, as with `use_sde=False`."
    yield _table(["Keyword", "What to do"], [_line(", ".join(names), text) for text, names in advice.items()])


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _table(heads: list[str], lines: list[str]) -> str:
    return "\n".join([_line(*heads), "|---" * len(heads) + "|", *lines])


def page() -> str:
    return "\n".join([_HEAD, "\n\n".join(_blocks()), ""])


if __name__ == "__main__":
    print(page(), end="")
