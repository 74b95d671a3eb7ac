import sys
from fractions import Fraction
from pathlib import Path

import pytest

from ding_like.utils import ConfigError
from ding_like.utils.registry import Registry, import_object


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_things.py").write_text("class Outer:\n    class Inner: ...\n")
    Path("my_broken.py").write_text("import my_missing_dependency\n")
    yield
    sys.modules.pop("my_things", None)


def test_an_import_path_reaches_the_working_directory():
    assert import_object("my_things:Outer.Inner").__qualname__ == "Outer.Inner"


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("my_things", "module:name"),
        ("my_thing:Outer", "no module 'my_thing'.*Did you mean 'my_things'"),
        ("my_things:Outr", "Did you mean 'Outer'"),
        ("my_broken:Any", "Importing 'my_broken' failed.*my_missing_dependency"),
    ],
)
def test_a_bad_import_path_names_its_fault(path, message):
    with pytest.raises(ConfigError, match=message):
        import_object(path)


def test_names_resolve_only_when_asked_for():
    registry = Registry("number", fraction="fractions:Fraction", broken="my_broken:Any")
    assert list(registry) == ["fraction", "broken"]
    assert registry.get("fraction") is registry.resolve("fraction") is Fraction
    assert registry.name_of(Fraction) == "fraction"
    with pytest.raises(ConfigError, match=r"Unknown number 'Fractoin'\. Did you mean 'fraction'"):
        registry.get("Fractoin")


def test_only_resolve_imports_what_a_name_chooses():
    registry = Registry("thing")
    with pytest.raises(ConfigError, match="Unknown thing"):
        registry.get("my_things:Outer")
    assert "my_things" not in sys.modules
    assert registry.name_of(registry.resolve("my_things:Outer")) is None


def test_a_taken_name_needs_force_unless_the_class_is_defined_again():
    registry = Registry("thing")
    for _ in range(2):
        latest = registry.register("mine")(type("Mine", (), {}))
    assert registry.get("mine") is latest
    with pytest.raises(ConfigError, match="'mine' is taken"):
        registry.register("mine")(Fraction)
    registry.register("mine", force_overwrite=True)(Fraction)
    assert registry.get("mine") is Fraction


def defined_in(module, name="Env"):
    return type(name, (), {"__module__": module})


@pytest.mark.parametrize("script", ["__main__", "__mp_main__", "_ding_like_config_file"])
def test_a_class_of_the_same_name_is_the_same_only_if_its_file_may_be(script):
    registry = Registry("thing")
    for module in (script, "maze", script, "maze"):
        latest = registry.register("mine")(defined_in(module))
    with pytest.raises(ConfigError, match="'mine' is taken"):
        registry.register("mine")(defined_in("grid"))
    assert registry.get("mine") is latest


@pytest.mark.parametrize("module", ["__main__", "mine"])
def test_a_namesake_does_not_replace_a_stock_class(module):
    registry = Registry("number", fraction="fractions:Fraction")
    for _ in ("as a path", "as a class"):
        with pytest.raises(ConfigError, match="'fraction' is taken"):
            registry.register("fraction")(defined_in(module, "Fraction"))
        assert registry.get("fraction") is Fraction
    Registry("number", fraction="fractions:Fraction").register("fraction")(Fraction)
