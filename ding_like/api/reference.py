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

Keywords are short names for the usual settings. Where Stable-Baselines3 or d3rlpy has the name, it has their meaning
and units. The defaults are ours: `ding-like show ppo` prints them.

```python
import ding_like

agent = ding_like.PPO("CartPole-v1", n_steps=64, net_arch=[32, 32], overrides={{"policy.learn.value_norm": True}})
```

The command line takes them too, as in `ding-like train ppo env.env_id=CartPole-v1 gamma=0.9`. A config file holds the
keys that they set. Give any [other setting](reference.md) in `overrides`.
"""


def agent_classes() -> list[type[Agent]]:
    return [getattr(algorithms, name) for name in algorithms.__all__]


def table_of(algorithm: str) -> dict[str, Keyword]:
    """Return the keywords that an algorithm takes with its stock model."""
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
        heads = ["Keyword", "Meaning", "Sets", *([] if title in groups else ["Of"])]
        yield from (f"## {title}", _table(heads, lines if title in groups else sorted(lines)))

    known = {name for name, _ in users}
    advice: dict[str, list[str]] = defaultdict(list)
    for name in (name for name in UNSUPPORTED if name not in known):
        advice[UNSUPPORTED[name].advice].append(f"`{name}`")
    yield "## Not supported"
    yield "These are refused, unless their value asks for what happens anyway, as `use_sde=False` does."
    yield _table(["Keyword", "What to do"], [_line(", ".join(names), text) for text, names in advice.items()])


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _table(heads: list[str], lines: list[str]) -> str:
    return "\n".join([_line(*heads), "|---" * len(heads) + "|", *lines])


def page() -> str:
    return "\n".join([_HEAD, "\n\n".join(_blocks()), ""])


if __name__ == "__main__":
    print(page(), end="")
