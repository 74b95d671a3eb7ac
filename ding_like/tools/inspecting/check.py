"""`check`: tries an env as training would, and names what would hurt."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ding_like.config import load_config
from ding_like.config.files.readers import SUFFIXES
from ding_like.config.files.shipped import default_configs, shipped_configs
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.tree import CompleteConfig
from ding_like.envs.core.fault_log import HOW_TO_GO_ON
from ding_like.envs.faults import InvalidObservationError, MultiPlayerError, NonFiniteError, UnknownEnvError
from ding_like.envs.single.hazards import Hazard
from ding_like.recipes.base import recipe_for
from ding_like.tools.experiments.folders import config_source
from ding_like.tools.inspecting.findings import Finding
from ding_like.tools.inspecting.player import ENV_NUM, Side, playing
from ding_like.tools.inspecting.repeating import ResumeTrial, check_seeding
from ding_like.tools.inspecting.reuse import check_plain_env
from ding_like.tools.inspecting.survey import Survey
from ding_like.utils.errors import ConfigError, EnvError, nearest
from ding_like.utils.registry import ENV_REGISTRY, LANGUAGE_ALGORITHMS

CHECKS = ("steps", "finite", "spaces", "arrays", "time limit", "scale", "seeding", "resume")
_JSON_KEYS = ("check", "status", "message", "cure")
_PASSED = {
    "steps": "Nothing raised or hung.",
    "finite": "No observation or reward was NaN or inf.",
    "spaces": "Every observation was inside its space.",
    "scale": "Observations and rewards are of a workable size, or are normalised.",
}
_SURVEY_SHARE = 0.25  # The later trials, a resume's replay included, take up to three times as many steps.


def check(name: str, overrides: Sequence[str], steps: int, seconds: float) -> dict[str, Any]:
    """Return the report on the env that `name` is or names. It has an entry for each of `CHECKS`, or several."""
    cfg, survey = _config_of(name, overrides), Survey()
    report: dict[str, Any] = {"env": cfg.env.type or cfg.env.env_id, "spaces": []}
    cfg.env.manager.max_faults = 0  # A fault that training would outlast is still a finding.
    findings: list[Finding] = []
    try:
        for finding in _trials(cfg, survey, report, steps, seconds):
            findings.append(finding)  # One by one, so that an env's error keeps those before it.
    except EnvError as error:
        findings.append(_stopped_by(error))
    rows = []
    for kind in CHECKS:
        own = [each for each in findings if each.check == kind] or [Finding(kind, "skipped", "A fault came first.")]
        rows += [each for each in own if each.status != "ok"] or own[:1]
    return report | {
        "steps": survey.steps * ENV_NUM,
        "episodes": len(survey.lengths),
        "faults": sum(each.status == "fault" for each in rows),
        "warnings": sum(each.status == "warning" for each in rows),
        "findings": [dict(zip(_JSON_KEYS, each, strict=True)) for each in rows],
    }


def _trials(
    cfg: CompleteConfig, survey: Survey, report: dict[str, Any], steps: int, seconds: float
) -> Iterator[Finding]:
    with playing(cfg, global_seed=1) as player:
        report["spaces"] = [_spaces_of(side) for side in player.sides]
        survey.play(player, steps, seconds * _SURVEY_SHARE)
        yield from (Finding(kind, "ok", message) for kind, message in _PASSED.items())
        yield from survey.bounds()
        yield from _unbounded_actions(player.sides)
        yield from map(_hazard, player.envs.hazards)
        yield survey.time_limit(player)
        if not cfg.policy.obs_norm:
            yield from survey.observation_scale()
        if not cfg.policy.reward_norm:
            yield from survey.reward_scale()
        half = (survey.steps + 1) // 2
        resume = ResumeTrial(player, half)
    if player.envs.manager_type:
        yield from check_plain_env(cfg, min(half, 200))
    else:
        yield Finding("arrays", "skipped", "Only a plain env is watched for reused arrays.")
    yield (seeding := check_seeding(cfg, survey.traces[: half + 1]))
    resumed = resume.finish(cfg)
    if seeding.status == "fault" and resumed.status != "ok":
        resumed = resumed._replace(hint=f"Fix the seeding first, which may be enough. {resumed.hint}")
    yield resumed


def _spaces_of(side: Side) -> dict[str, Any]:
    return {"seat": side.name or None, "observation": str(side.observations.space), "action": str(side.actions.space)}


def _unbounded_actions(sides: Sequence[Side]) -> Iterator[Finding]:
    for space in [side.actions.space for side in sides if not side.actions.bounded][:1]:
        message = f"The actions, {space}, lack a bound. They are not scaled, and SAC, DDPG and TD3 refuse them."
        yield Finding("spaces", "warning", message, "Give the Box the bounds within which actions make sense.")


def _hazard(hazard: Hazard) -> Finding:
    check = "spaces" if hazard.kind == "mask" else "scale"
    return Finding(check, "fault", f"{hazard.problem} Training refuses it.", hazard.hint)


def _stopped_by(error: EnvError) -> Finding:
    text = str(error).removesuffix(f" {HOW_TO_GO_ON}")
    if isinstance(error, NonFiniteError):
        hint = "Look for a division by zero or a state that diverges. End the episode before it does."
        return Finding("finite", "fault", text, hint)
    if isinstance(error, InvalidObservationError):
        return Finding("spaces", "fault", text, "Make observation_space describe what reset and step return.")
    hint = "Training would stop here too. The env must take any legal action, in any state that it can reach."
    return Finding("steps", "fault", text, hint)


def _config_of(name: str, overrides: Sequence[str]) -> CompleteConfig:
    named = {*shipped_configs(), *default_configs(), *LANGUAGE_ALGORITHMS}
    source = config_source(name)
    if source in named or Path(source).suffix.lower() in SUFFIXES:
        cfg = load_config(source, overrides)
    else:
        cfg = _config_around(name, overrides, named)
    if "check" not in (recipe := recipe_for(cfg)).supports:
        raise ConfigError(f"{recipe.title} has no env to check. Try `ding-like show {name}`.")
    if not names_an_env(cfg.env):
        raise ConfigError(f"{name} names no env. Add env.env_id=..., or look at a dataset with `ding-like data info`.")
    return cfg


def _config_around(name: str, overrides: Sequence[str], configs: set[str]) -> CompleteConfig:
    """PPO takes every kind of space, so it refuses no env that another algorithm would take."""
    policy = {"type": "ppo", "obs_norm": False, "reward_norm": False}  # Other algorithms do not normalise unasked.
    source = {"env": {"type" if name in ENV_REGISTRY else "env_id": name}, "policy": policy}
    try:
        return load_config(source, overrides)
    except MultiPlayerError:
        return load_config(source | {"league": {}}, overrides)
    except UnknownEnvError as error:
        if re.fullmatch(r"[a-z_\d]+", name) and (near := nearest(name, {*configs, *ENV_REGISTRY})):
            raise ConfigError(f"'{name}' is neither an env nor a config. Did you mean '{near}'?") from error
        raise


def describe(report: Mapping[str, Any]) -> str:
    lines = [f"{report['env']}: {report['steps']:,} random steps, {report['episodes']:,} episodes"]
    for side in report["spaces"]:
        seat = f"{side['seat']} " if side["seat"] else ""
        lines += [f"  {seat}{kind}s: {textwrap.shorten(side[kind], 200)}" for kind in ("observation", "action")]
    lines.append("")
    for row in report["findings"]:
        status = row["status"].upper() if row["cure"] else row["status"]
        lines.append(_wrapped(f"{status:<9}{row['check']:<12}", row["message"]))
        if row["cure"]:
            lines.append(_wrapped(" " * 21, f"Hint: {row['cure']}"))
    counts = (f"{report[key] or 'no'} {key[:-1] if report[key] == 1 else key}" for key in ("faults", "warnings"))
    return "\n".join([*lines, "", f"{', '.join(counts).capitalize()}."])


def _wrapped(head: str, text: str) -> str:
    whole: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}  # Paths must stay clickable.
    return textwrap.fill(text, 110, initial_indent=head, subsequent_indent=" " * len(head), **whole)
