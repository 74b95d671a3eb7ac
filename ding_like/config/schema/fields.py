"""What configs are built from: the base of all sections, and the kinds of value."""

from typing import Annotated, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number, not true or false")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _over(default: object, value: object) -> object:
    """Keep what a default section sets, such as `ReplayConfig(alpha=0.5)`, under a section that is given in part."""
    if not isinstance(default, Section) or not isinstance(value, dict):
        return value
    preset = {name: getattr(default, name) for name in default.model_fields_set}
    return preset | {name: _over(preset.get(name), item) for name, item in dict.items(value)}


ModuleNames = Annotated[list[str], BeforeValidator(_listed)]
Whole = Annotated[int, BeforeValidator(refuse_bool), Field(ge=0)]
Count = Annotated[int, BeforeValidator(refuse_bool), Field(ge=1)]
"""An integer of at least 1."""
Number = Annotated[float, BeforeValidator(refuse_bool), Field(allow_inf_nan=False)]
NonNegative = Annotated[Number, Field(ge=0)]
Positive = Annotated[Number, Field(gt=0)]
"""A finite number above 0."""
Fraction = Annotated[Number, Field(ge=0, le=1)]
"""A number from 0 to 1."""


class Section(BaseModel):
    """A part of the config. Unknown keys are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=(), defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _fill_sections(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        filled = dict(given)
        for name, field in cls.model_fields.items():
            if name not in filled:
                continue
            is_container = isinstance(field.default, Section) or field.default_factory in (dict, list)
            # YAML reads a heading with nothing under it as null.
            if filled[name] is None and is_container and type(None) not in get_args(field.annotation):
                del filled[name]
            else:
                filled[name] = _over(field.default, filled[name])
        return filled
