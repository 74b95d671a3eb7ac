"""The docs' page of config keys. `python -m ding_like.tools.inspecting.reference` prints it."""

import inspect
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from ding_like.config import schema
from ding_like.config.algorithms.offline import OfflineConfig
from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.checks.policy import validate_policy
from ding_like.config.defaults import algorithm_defaults
from ding_like.config.schema.env_schedule import EnvSchedule
from ding_like.config.schema.language import ALGORITHM_KEYS, LanguageRunConfig
from ding_like.config.schema.offline import OfflineRunConfig
from ding_like.config.tree import lookup
from ding_like.tools.inspecting.di_engine_reference import di_engine_section
from ding_like.tools.inspecting.field_docs import settings_of
from ding_like.tools.inspecting.model_keys import COMMON, model_meanings
from ding_like.tools.inspecting.reference_notes import INIT_FROM, LIMITS, MIDDLEWARE
from ding_like.tools.inspecting.show import default_text
from ding_like.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY, Registry

COMMAND = "python -m ding_like.tools.inspecting.reference > docs/reference/config.md"
_HEAD = f"""<!-- Generated from the docstrings of the config's fields. Edit those, and run: {COMMAND} -->

# Config reference

This page lists every config key. [The guide to configs](../how-to/configure.md) shows how to set them, and
`ding-like show CONFIG` prints these meanings beside one config's values. Each algorithm has its own default
[budget, numbers of envs and network](#budgets-envs-and-networks).
"""
# The best known come first, so that their relatives are described by them.
_FIRST = (
    *("dqn", "c51", "rainbow", "qrdqn", "iqn", "ppo", "a2c", "sac", "discrete_sac", "ddpg", "td3"),
    *("bc", "iql", "td3_bc", "vac", "continuous_qac"),
)


class Row(NamedTuple):
    default: str
    takes: str
    meaning: str


Table = dict[str, Row]


def rows_of(section: type[BaseModel], preset: BaseModel | None = None, prefix: str = "") -> Table:
    """Return the keys at any depth. `preset` is a parent's default for the section, which may have its own values."""
    rows = {}
    for name, setting in settings_of(section).items():
        field = section.model_fields[name]
        default = field.get_default(call_default_factory=True) if preset is None else getattr(preset, name)
        has_own = isinstance(default, BaseModel)
        text = "" if has_own or (preset is None and field.is_required()) else f"`{default_text(default)}`"
        rows[prefix + name] = Row(text, setting.takes, setting.meaning)
        if setting.section and setting.section is not schema.Schedule:
            rows |= rows_of(setting.section, default if has_own else None, f"{prefix}{name}.")
    return rows


def _model_rows(model: type) -> Table:
    defaults = {name: each.default for name, each in keyword_parameters(model)[0].items()}
    return {
        name: Row("" if defaults[name] is inspect.Parameter.empty else f"`{default_text(defaults[name])}`", "", meaning)
        for name, meaning in model_meanings(model).items()
    }


def _stock_names(registry: Registry) -> list[str]:
    names = sorted(name for name in registry if registry.get(name).__module__.startswith("ding_like."))
    return [*(name for name in _FIRST if name in names), *(name for name in names if name not in _FIRST)]


def _table(heading: str, rows: Mapping[str, Row], note: str = "") -> Iterator[str]:
    yield heading
    if note:
        yield note
    columns = [place for place in range(3) if any(row[place] for row in rows.values())]
    lines = [["Key", *(Row._fields[place].capitalize() for place in columns)]]
    lines += [[f"`{key}`", *(row[place].replace("|", "\\|") for place in columns)] for key, row in rows.items()]
    if rows:
        head, *body = (f"| {' | '.join(line)} |" for line in lines)
        yield "\n".join([head, "|---" * len(lines[0]) + "|", *body])


def _family(tables: Mapping[str, Table]) -> Iterator[str]:
    """Give each table as its changes to the earlier one that leaves the least to say, so that a fact stands once."""
    earlier: dict[str, Table] = {"": {}}
    for title, rows in tables.items():
        # A key that is taken away is harder to keep in mind than one that is added.
        costs = {
            name: sum(base.get(key) != row for key, row in rows.items()) + 2 * len(base.keys() - rows.keys())
            for name, base in earlier.items()
            if not name.endswith(" keys") or base.keys() <= rows.keys()  # Or PPO would seem to be offline.
        }
        base = earlier[parent := min(costs, key=costs.__getitem__)]
        changes = {
            key: Row(row.default, "", "") if key in base and base[key][1:] == row[1:] else row
            for key, row in rows.items()
            if base.get(key) != row
        }
        lacks = ", ".join(f"`{key}`" for key in base if key not in rows)
        note = f"As [{parent}](#{parent.lower().replace(' ', '-')})" + (f", without {lacks}" if lacks else "")
        yield from _table(f"### {title}", changes, parent and note + (", with:" if changes else "."))
        earlier[title] = rows


def _run_defaults(algorithms: Mapping[str, Mapping[str, object]]) -> Iterator[str]:
    yield "## Budgets, envs and networks"
    yield (
        "These defaults of each algorithm replace those in the other tables. The budget applies only if you set none, "
        "and `policy.model` only to the algorithm's built-in model."
    )
    lines = ["| Algorithm | Budget | `env` | `policy.model` |", "|---|---|---|---|"]
    for name, tree in algorithms.items():
        budget = {key: int(lookup(tree, (key,))) for key in tree if key.startswith("max_")}
        parts = (budget, lookup(tree, ("env",), {}), lookup(tree, ("policy", "model"), {}))
        cells = (", ".join(f"`{key}: {default_text(value)}`" for key, value in part.items()) for part in parts)
        lines.append(f"| `{name}` | {' | '.join(cells)} |")
    yield "\n".join(lines)


def _under(rows: Table, section: str) -> Table:
    return {key.removeprefix(f"{section}."): row for key, row in rows.items() if key.startswith(f"{section}.")}


def _blocks() -> Iterator[str]:
    run = rows_of(OfflineRunConfig) | rows_of(schema.WrapperConfig, prefix="env.")
    top = {key: row for key, row in run.items() if "." not in key}
    yield from _table("## Top level", top)
    for section in top:
        if section != "policy" and (rows := _under(run, section)):
            yield from _table(f"## {section}", rows)
        if note := {"middleware": MIDDLEWARE, "init_from": INIT_FROM}.get(section):
            yield note
    yield from _table("## Schedules", rows_of(schema.Schedule), "A schedule is a section with these keys.")
    yield from _table("## Env schedules", rows_of(EnvSchedule), "Each entry of `env.schedule` has these keys.")

    yield "## policy"
    yield (
        "The keys depend on the [algorithm](../choosing.md). Each table lists only what differs from the table that it "
        "links to. A row without a meaning changes only the default."
    )
    schemas: dict[str, type[BaseModel]] = {
        "Shared keys": schema.PolicyConfig,
        "Replay keys": schema.OffPolicyConfig,
        "Offline keys": OfflineConfig,
    }
    tables = {title: rows_of(each) for title, each in schemas.items()}
    policies = {name: POLICY_REGISTRY.get(name) for name in _stock_names(POLICY_REGISTRY)}
    for name in sorted(policies, key=lambda name: policies[name].data_spec.offline):
        preset = validate_policy(policies[name], {})
        tables[name] = rows_of(policies[name].Config, preset) | {"type": tables["Shared keys"]["type"]}
    yield from _family(tables)
    yield from _run_defaults({name: algorithm_defaults(policies[name]) for name in tables if name in policies})

    common = {name: Row("", "", meaning) for name, meaning in COMMON.items()}
    yield from _table(
        "## policy.model", common, "The other keys are the arguments of the [model](../how-to/networks.md)."
    )
    models = map(MODEL_REGISTRY.get, _stock_names(MODEL_REGISTRY))
    yield from _family({f"Model {model.__name__}": _model_rows(model) for model in models})

    shared = rows_of(schema.BaseRunConfig)
    note = (
        f"With a `policy.type` of {', '.join(f'`{name}`' for name in ALGORITHM_KEYS)}, a config has "
        f"{', '.join(f'`{key}`' for key in shared if '.' not in key)}, and these."
    )
    own = {key: row for key, row in rows_of(LanguageRunConfig).items() if key not in shared}
    yield from _table("## Language models", own, note)
    yield LIMITS


def page() -> str:
    return "\n".join([_HEAD, "\n\n".join([*_blocks(), di_engine_section()]), ""])


if __name__ == "__main__":
    print(page(), end="")
