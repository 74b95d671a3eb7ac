"""YAML text as plain data: within the limits, with no tag of an object but `!tuple`, and with no key given twice."""

import warnings
from collections.abc import Container
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, Event
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from ding_like.config.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from ding_like.config.problems import show
from ding_like.config.tree import Key, dotted
from ding_like.utils.errors import ConfigError

_CORE = "tag:yaml.org,2002:"
TUPLE_TAG = "!tuple"
# YAML 1.2 reads these as text, so `is_slippery: no` or `seed: None` would reach an env as a true value.
WORDS: dict[str, bool | None] = {"None": None} | {
    spelling: meaning
    for word, meaning in (("yes", True), ("on", True), ("no", False), ("off", False))
    for spelling in (word, word.title(), word.upper())
}


def _refusal(problem: str, place: Node | Event) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=place.start_mark)


class _BoundedComposer(Composer):
    """Stops as soon as the text, with its aliases written out, passes a limit."""

    def __init__(self, loader: YAML | None = None) -> None:
        super().__init__(loader)
        self._values = self._level = self._deepest = 0
        self._extents: dict[int, tuple[int, int]] = {}

    def compose_node(self, parent: Node | None, index: object) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, AliasEvent):
            node = super().compose_node(parent, index)
            # A node has no extent yet while it is being read, so such an alias is a cycle.
            self._count(*self._extents.get(id(node), (1, MAX_DEPTH + 1)), event)
            return node
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(1, 0, event)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        self._extents[id(node)] = (self._values - values, self._deepest - self._level)
        self._deepest = max(self._deepest, deepest)
        return node

    def _count(self, values: int, depth: int, event: Event) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._level + depth)
        if self._deepest > MAX_DEPTH:
            raise _refusal(f"it {TOO_DEEP}", event)
        if self._values > MAX_VALUES:
            raise _refusal(f"with its aliases written out, it {TOO_MANY}", event)


class _Builder:
    """Turns nodes into data. Each alias becomes a copy, and a setting among `text_keys` stays as it was typed."""

    def __init__(self, text_keys: Container[Key]) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Composer = _BoundedComposer
        self.text_keys = text_keys

    def build(self, node: Node, where: Key) -> Any:
        kind = str(node.tag).removeprefix(_CORE)
        if isinstance(node, MappingNode) and kind == "map":
            return self._mapping(node, where)
        if isinstance(node, SequenceNode) and kind == "seq":
            return [self.build(item, where) for item in node.value]
        if str(node.tag) == TUPLE_TAG:
            if not isinstance(node, SequenceNode):
                raise _refusal(f"{TUPLE_TAG} takes a list, as in {TUPLE_TAG} [3, 0]", node)
            return tuple(self.build(item, where) for item in node.value)
        if isinstance(node, ScalarNode):
            if where in self.text_keys and kind in ("str", "int", "float", "bool"):
                return None if node.value == "None" and not node.style else node.value
            if kind == "str" and not node.style and node.value in WORDS:
                return WORDS[node.value]
        return self._scalar(node)

    def _scalar(self, node: Node) -> Any:
        kind = str(node.tag).removeprefix(_CORE)
        if isinstance(node, ScalarNode) and kind in ("str", "timestamp", "value", "merge", "yaml"):
            return node.value
        if not isinstance(node, ScalarNode) or kind not in ("int", "float", "bool", "null"):
            tag = str(node.tag).replace(_CORE, "!!")
            hint = f"write {TUPLE_TAG}" if tag == "!!python/tuple" else "remove the tag"
            raise _refusal(f"the tag {show(tag)} is refused. A config holds plain values only: {hint}", node)
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, LookupError):
            raise _refusal(f"{show(node.value)} is not a valid {kind}. If it is text, put it in quotes", node) from None

    def _mapping(self, node: MappingNode, where: Key) -> dict[Any, Any]:
        inherited: dict[Any, Any] = {}
        own: dict[Any, Any] = {}
        lines: dict[Any, int] = {}
        for name_node, item in node.value:
            if not isinstance(name_node, ScalarNode):
                raise _refusal("a key must be a name, not a list or a mapping", name_node)
            name = self._scalar(name_node)
            if name in lines:
                problem = f"'{dotted((*where, name))}' is given twice, first on line {lines[name]}. Keep one"
                raise _refusal(problem, name_node)
            lines[name] = name_node.start_mark.line + 1
            if node.flow_style and not name_node.style and item.value == "" and {":", "="} & set(name_node.value):
                raise _refusal(f"{show(name)} has no value. Write key: value, with a space after the colon", name_node)
            if str(name_node.tag) != f"{_CORE}merge":
                own[name] = self.build(item, (*where, name))
                continue
            for source in item.value if isinstance(item, SequenceNode) else [item]:
                if not isinstance(source, MappingNode):
                    raise _refusal("<< takes a mapping, or a list of mappings", name_node)
                inherited = self.build(source, where) | inherited
        return inherited | own


def parse_yaml(text: str, origin: str, text_keys: Container[Key] = (), where: Key = ()) -> Any:
    """Return the data in `text`. Errors begin with `origin`; `where` is the key that the text is the value of."""
    builder = _Builder(text_keys)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # ruamel warns about valid YAML, such as an anchor that is used again.
            documents = [node for node in builder.yaml.compose_all(text) if node.value != ""] or [None]
            if len(documents) > 1:
                raise _refusal("a second document starts here, but a config is one. Remove the --- line", documents[1])
            return None if documents[0] is None else builder.build(documents[0], where)
    except MarkedYAMLError as error:
        raise ConfigError(_describe(error, text, origin)) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{origin}, line {line}: remove the control character U+{error.character:04X}.") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:  # ruamel asserts a known %YAML version.
        raise ConfigError(f"{origin} is not valid YAML: {error}") from None


def parse_scalar(text: str) -> Any:
    """Return what YAML makes of one unquoted word or number. Signs such as `#` and `:` mean nothing here."""
    builder = _Builder(())
    try:
        return builder.build(ScalarNode(builder.yaml.resolver.resolve(ScalarNode, text, (True, False)), text), ())
    except MarkedYAMLError:
        return text


def _describe(error: MarkedYAMLError, text: str, origin: str) -> str:
    mark = error.problem_mark or error.context_mark
    problem = str(error.problem or error.context)
    if text[mark.index : mark.index + 1] == "\t":
        problem = "YAML does not allow a tab here. Use spaces"
    elif error.problem and error.context and error.context_mark:
        problem += f", {error.context} that starts on line {error.context_mark.line + 1}"
    elif "mapping values are not allowed" in problem:
        problem += ". Check the indentation and the colon of the line above, or put the value in quotes"
    return f"{origin}, line {mark.line + 1}: {problem}."
