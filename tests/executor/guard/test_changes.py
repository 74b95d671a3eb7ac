"""A traced step never computes with a stale value."""

import array
import collections
import dataclasses
import enum
import functools
import io
import operator
import os
import sys
import threading
import types
import typing
import weakref

import numpy as np
import pydantic
import pytest
import torch
from easydict import EasyDict
from torch import nn

from tests.executor.guard.owners import Owner, Record, Slotted, assert_follows

GAIN, COUNT, TABLE, LOG = 1.0, 0, {}, []


@pytest.fixture(autouse=True)
def fresh_globals(monkeypatch):
    for name, value in {"GAIN": 1.0, "COUNT": 0, "TABLE": {"gain": 1.0, "steps": 0}, "LOG": []}.items():
        monkeypatch.setitem(globals(), name, value)
    monkeypatch.setenv("GUARDED_GAIN", "1")
    monkeypatch.delenv("GUARDED_OTHER", raising=False)
    monkeypatch.setitem(sys.modules, "guarded_settings", settings := types.ModuleType("guarded_settings"))
    settings.GAIN = 1.0


class Validated(pydantic.BaseModel, validate_assignment=True):
    gain: float = 1.0


class Computed:
    def __init__(self):
        self.stored = 1.0

    gain = property(lambda self: 2 * self.stored, lambda self, value: setattr(self, "stored", value))


class Dynamic:
    def __init__(self):
        vars(self)["values"] = {"gain": 1.0}

    def __getattr__(self, name):
        return self.values[name]

    def __setattr__(self, name, value):
        self.values[name] = value


class Intercepted(Record):
    def __getattribute__(self, name):
        return object.__getattribute__(self, name)


class PerThread(threading.local):
    gain = 1.0


HOLDERS = {
    "namespace": lambda: types.SimpleNamespace(gain=1.0),
    "easydict": lambda: EasyDict(gain=1.0),
    **{kind.__name__: kind for kind in (Record, Slotted, Validated, Computed, Dynamic, Intercepted, PerThread)},
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_an_attribute_of_a_nested_object(holder):
    owner = Owner(lambda self: self.cfg.inner.gain)
    owner.cfg = types.SimpleNamespace(inner=HOLDERS[holder]())
    assert_follows(owner, lambda: setattr(owner.cfg.inner, "gain", 3.0))


@pytest.mark.parametrize("holder", ["namespace", "easydict", "Validated"])
def test_an_attribute_that_was_missing(holder):
    owner = Owner(lambda self: getattr(self.cfg, "later", 1.0) + ("later" in vars(type(self.cfg))))
    owner.cfg = HOLDERS[holder]()
    assert_follows(owner, lambda: vars(owner.cfg).update(later=3.0))


def through_arguments(*arguments, **keywords):
    return [*arguments, *keywords.values()][0].gain


def yielded(record):
    yield record.gain


def matched(record):
    match record:
        case Record(gain=gain):
            return gain


def after_an_error(record):
    try:
        return record.missing
    except AttributeError:
        return record.gain


ROUTES = {
    "getattr": lambda self: getattr(self.record, "GAIN".lower()),
    "formatted name": lambda self: getattr(self.record, f"ga{self.ending}"),
    "unseen name": lambda self: getattr(self.record, "".join(["ga", self.ending])),
    "vars": lambda self: vars(self.record)["gain"],
    "all of vars": lambda self: sum(vars(self.record).values()),
    "attrgetter": lambda self: operator.attrgetter("record.gain")(self),
    "kept attrgetter": lambda self: sum(map(self.getter, self.records)),
    "result of a native call": lambda self: next(iter(self.records)).gain,
    "comprehension": lambda self: sum([each.gain for each in self.records]),
    "generator": lambda self: sum(yielded(self.record)),
    "key of max": lambda self: max(self.records, key=lambda each: each.gain).gain,
    "computed index": lambda self: self.records[len(self.records) - 1].gain,
    "slice": lambda self: self.records[-1:][0].gain,
    "own tuple": lambda self: (1, self.record)[self.ending != ""].gain,
    "own object": lambda self: types.SimpleNamespace(inner=self.record).inner.gain,
    "star arguments": lambda self: through_arguments(*self.records),
    "keywords": lambda self: through_arguments(record=self.record),
    "partial": lambda self: self.partial(),
    "weak reference": lambda self: self.weak().gain,
    "cached function": lambda self: self.cached().gain,
    "either": lambda self: (None if self.ending is None else self.record or 0).gain,
    "asdict": lambda self: dataclasses.asdict(self.record)["gain"],
    "format": lambda self: float("{0.gain}".format(self.record)),  # noqa: UP030, UP032
    "match": lambda self: matched(self.record),
    "exception": lambda self: after_an_error(self.record),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_attribute_by_any_route(route):
    owner, record = Owner(ROUTES[route]), Record()
    owner.record, owner.records, owner.ending, owner.getter = record, [record], "in", operator.attrgetter("gain")
    owner.partial, owner.weak = functools.partial(through_arguments, record), weakref.ref(record)
    owner.cached = functools.lru_cache(lambda: record)
    assert_follows(owner, lambda: setattr(record, "gain", 3.0))


def imported(_):
    from guarded_settings import GAIN

    return GAIN


def set_item(index, value):
    return lambda container: operator.setitem(container, index, value)


CONTAINERS = {
    "entry": (lambda: {"a": 1.0}, lambda it: it["a"], set_item("a", 3.0)),
    "added entry": (dict, lambda it: it.get("a", 1.0), set_item("a", 3.0)),
    "removed entry": (lambda: {"a": 0}, lambda it: 1 + ("a" in it), dict.clear),
    "all entries": (lambda: {"a": 1.0}, lambda it: sum(it.values()), set_item("b", 3.0)),
    "merged entries": (dict, lambda it: 1 + sum({**it}.values()), lambda it: it.update({"a": 3})),
    "order": (
        lambda: collections.OrderedDict(a=1, b=2),
        lambda it: next(iter(it.values())),
        lambda it: it.move_to_end("a"),
    ),
    "default dict": (lambda: collections.defaultdict(lambda: 2, a=1), lambda it: it["a"], dict.clear),
    "chain": (lambda: collections.ChainMap({}, {"a": 1}), lambda it: it["a"], set_item("a", 3)),
    "item": (lambda: [1.0, 2.0], lambda it: it[0], set_item(0, 3.0)),
    "last item": (lambda: [1.0], lambda it: it[-1], lambda it: it.extend([3.0] * 100)),
    "length": (lambda: [0], len, lambda it: it.append(0)),
    "long list": (lambda: [1.0] * 20, sum, set_item(15, 3.0)),
    "nested list": (lambda: ([[1.0, 2.0]],), lambda it: torch.tensor(it)[0], lambda it: it[0][0].reverse()),
    "set": (lambda: {1}, lambda it: 1 + (2 in it), lambda it: it.add(2)),
    "deque": (lambda: collections.deque([1], 1), lambda it: it[0], lambda it: it.append(3)),
    "bytes": (lambda: bytearray(b"a"), lambda it: it[0], set_item(0, 3)),
    "plain array": (lambda: array.array("f", [1]), lambda it: it[0], set_item(0, 3)),
    "array": (lambda: np.ones(2, np.float32), torch.from_numpy, set_item(1, 3)),
    "array's item": (lambda: np.ones((2, 2)), lambda it: float(it[0].sum()), lambda it: it.T.fill(3)),
    "tensor": (lambda: torch.ones(2), lambda it: it, lambda it: it.add_(1)),
    "tensor's data": (lambda: torch.ones(2), lambda it: it.data, lambda it: it.data.add_(1)),
    "tensor's array": (lambda: torch.ones(2), lambda it: it + 1, lambda it: it.numpy().fill(3)),
    "views of a tensor": (lambda: torch.ones(2, 2).unbind(), sum, lambda it: it[1].add_(1)),
    "replaced tensor": (lambda: [torch.ones(2)], lambda it: it[0], set_item(0, torch.zeros(2))),
    "integer for float": (lambda: [1.0], lambda it: 1 + isinstance(it[0], int), set_item(0, 1)),
    "true for one": (lambda: {"a": 1}, lambda it: 1 + (it["a"] is True), set_item("a", True)),
    "negative zero": (lambda: [0.0], lambda it: torch.tensor(it).reciprocal(), set_item(0, -0.0)),
}


@pytest.mark.parametrize("case", CONTAINERS)
def test_a_container_changed_in_place(case):
    make, read, change = CONTAINERS[case]
    owner = Owner(lambda self: read(self.held))
    owner.held = make()
    assert_follows(owner, lambda: change(owner.held))


def set_global():
    global GAIN
    GAIN = 3.0


SHARED = {
    "global": (lambda _: GAIN, set_global),
    "globals()": (lambda _: globals()["GAIN"], set_global),
    "global's entry": (lambda _: TABLE["gain"], lambda: TABLE.update(gain=3.0)),
    "module": (
        lambda _: sys.modules["guarded_settings"].GAIN,
        lambda: vars(sys.modules["guarded_settings"]).update(GAIN=3),
    ),
    "import": (imported, lambda: vars(sys.modules["guarded_settings"]).update(GAIN=3)),
    "environment": (lambda _: float(os.environ["GUARDED_GAIN"]), lambda: os.environ.update(GUARDED_GAIN="3")),
    "new variable": (lambda _: int(os.getenv("GUARDED_OTHER", "1")), lambda: os.environ.update(GUARDED_OTHER="3")),
}


@pytest.mark.parametrize("case", SHARED)
def test_a_value_that_the_whole_program_shares(case, monkeypatch):
    read, change = SHARED[case]
    monkeypatch.setenv("GUARDED_OTHER", "1"), monkeypatch.delenv("GUARDED_OTHER")  # To have it removed afterwards.
    assert_follows(Owner(read), change)


def classes():
    class Base:
        gain = 1.0

        def method(self, factor=1.0, *, offset=0.0):
            return self.gain * factor + offset

        def __float__(self):
            return 1.0

    class Child(Base):
        def read(self):
            return super().method() * self.method() * float(self) * self.of_class() * Base().gain

        @classmethod
        def of_class(cls):
            return 1.0

    return Base, Child


CLASS_CHANGES = {
    "attribute": lambda base, child, it: setattr(base, "gain", 3.0),
    "override": lambda base, child, it: setattr(child, "gain", 3.0),
    "on the instance": lambda base, child, it: setattr(it, "gain", 3.0),
    "new property": lambda base, child, it: setattr(child, "gain", property(lambda _: 3.0)),
    "method": lambda base, child, it: setattr(base, "method", lambda _: 3.0),
    "instance's method": lambda base, child, it: setattr(it, "method", lambda: 3.0),
    "class method": lambda base, child, it: setattr(child, "of_class", staticmethod(lambda: 3.0)),
    "special method": lambda base, child, it: setattr(child, "__float__", lambda _: 3.0),
    "default": lambda base, child, it: setattr(base.method, "__defaults__", (3.0,)),
    "keyword's default": lambda base, child, it: base.method.__kwdefaults__.update(offset=3.0),
    "code": lambda base, child, it: setattr(base.__float__, "__code__", (lambda _: 3.0).__code__),
    "class": lambda base, child, it: setattr(it, "__class__", type("Other", (child,), {"gain": 3.0})),
    "all attributes": lambda base, child, it: setattr(it, "__dict__", {"gain": 3.0}),
}


@pytest.mark.parametrize("case", CLASS_CHANGES)
def test_a_change_to_a_class_or_function(case):
    base, child = classes()
    owner = Owner(lambda self: self.part.read())
    owner.part = child()
    assert_follows(owner, lambda: CLASS_CHANGES[case](base, child, owner.part))


def test_a_closure_and_the_closures_that_it_makes():
    def change():
        nonlocal gain
        gain = 3.0

    gain = 1.0
    assert_follows(Owner(lambda _: sum(gain for _ in "ab")), change)


def test_an_enum_and_a_slot_that_was_empty():
    signs = enum.Enum("Sign", {"UP": 1, "DOWN": -1})
    owner = Owner(lambda self: self.sign.value * getattr(self.slotted, "later", 1))
    owner.sign, owner.slotted = signs.UP, Slotted()
    assert_follows(owner, lambda: setattr(owner.slotted, "later", 3))
    owner.sign = signs.DOWN
    assert owner.traced() == [[-3, -6]]


def test_an_equal_copy_needs_no_trace_but_is_watched_from_then_on():
    owner = Owner(lambda self: sum(self.weights) * self.gain)
    for _ in range(3):
        owner.weights, owner.gain = [1.0, 2.0], float("1.0")
        owner.traced()
    assert_follows(owner, lambda: owner.weights.append(1.0))


def hook(module, inputs, output):
    return output + 1


NETWORK_CHANGES = {
    "hook": lambda net, _: net[0].register_forward_hook(hook),
    "pre-hook": lambda net, _: net.register_forward_pre_hook(lambda module, inputs: -inputs[0]),
    "global hook": lambda net, later: later(nn.modules.module.register_module_forward_hook(hook).remove),
    "swapped layer": lambda net, _: operator.setitem(net, 1, nn.Tanh()),
    "added layer": lambda net, _: net.append(nn.Sigmoid()),
    "layer's setting": lambda net, _: setattr(net[1], "negative_slope", 0.5),
    "layer's mode": lambda net, _: net[2].train(),
    "new parameter": lambda net, _: setattr(net[0], "bias", nn.Parameter(torch.ones(2))),
    "new storage": lambda net, _: setattr(net[0].weight, "data", torch.ones(2, 2)),
    "new strides": lambda net, _: setattr(net[0].weight, "data", net[0].weight.data.t()),
    "shared memory": lambda net, _: net.share_memory()[0].weight.data.add_(1),
    "there and back": lambda net, _: net.double().float()[0].weight.data.add_(1),
    "buffer": lambda net, _: setattr(net[2], "running_mean", torch.ones(2)),
    "parametrisation": lambda net, _: nn.utils.parametrize.register_parametrization(net[0], "weight", nn.Tanh()),
}


@pytest.mark.parametrize("case", NETWORK_CHANGES)
def test_a_change_to_the_network(case, request):
    net = nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(), nn.BatchNorm1d(2, momentum=0.0))
    net[2].register_forward_pre_hook(lambda module, inputs: torch.cat([inputs[0], 2 * inputs[0]]))
    net[0].load_state_dict({"weight": torch.tensor([[1.0, -2.0], [3.0, 4.0]]), "bias": torch.zeros(2)})
    assert_follows(Owner(lambda _: 1, net), lambda: NETWORK_CHANGES[case](net, request.addfinalizer))


def test_a_replaced_function_of_torch(monkeypatch):
    owner = Owner(lambda _: 1, nn.ReLU())
    assert_follows(owner, lambda: monkeypatch.setattr(nn.functional, "relu", lambda x, inplace: -x))


TENSOR_PATCHES = {
    "tanh": lambda x: x.tanh(),
    "sigmoid": lambda x: (x + 1).sigmoid(),
    "cos": lambda x: next(iter([x])).cos(),
    "__sub__": lambda x: x - 1,
    "added": lambda x: (x + 1).added(),
}


@pytest.mark.parametrize("name", TENSOR_PATCHES)
def test_a_replaced_method_of_tensors(name, request):
    owner = Owner(lambda self: TENSOR_PATCHES[name](self.held))
    owner.held, torch.Tensor.added = torch.full((2,), 2.0), lambda x: x
    for each in {"added", name}:
        request.addfinalizer(functools.partial(delattr, torch.Tensor, each))
    assert_follows(owner, lambda: setattr(torch.Tensor, name, lambda x, *_: x.neg()))


@pytest.mark.parametrize("place", ["list", "slot"])
def test_a_new_number_at_the_address_of_an_equal_copy(place):
    def write(text):
        for each in ("0", text):  # The first frees the number that was there, and the second takes its memory.
            owner.held[0] = float(each) if place == "list" else 1.0
            owner.slots.gain = float(each) if place == "slot" else 1.0

    owner = Owner(lambda self: self.held[0] * self.slots.gain)
    owner.held, owner.slots = [1.0], Slotted()
    owner.slots.later = owner.slots.gain  # The traced number stays in the object, in another slot.
    owner.traced(), write("1")
    assert_follows(owner, lambda: write("3"))


def test_what_the_step_does_not_read_changes_freely():
    def read(self):
        helper = lambda table: table["gain"]  # noqa: E731
        return helper(TABLE) * self.cfg.gain * self.model.table.get("gain") * self.history[0] * GAIN

    global COUNT
    owner = Owner(read)
    owner.cfg, owner.history, owner.model.table = EasyDict(gain=1.0), [1.0], {"gain": 1.0, "file": io.StringIO()}
    for step in range(40):
        COUNT = TABLE["steps"] = owner.cfg.steps = owner.model.table[step] = owner.model.gain = owner.steps = step
        LOG.append(step), owner.history.append(step), owner.train(step % 2 == 0)
        os.environ["GUARDED_GAIN"] = str(step)
        owner.traced()
    assert_follows(owner, set_global)  # In a dict that the shortcut has given up on by now.


def test_what_a_cached_function_holds_for_others_costs_no_trace_here_or_after_a_resume():
    shape = functools.lru_cache(lambda size: [size])
    first, resumed = (Owner(lambda _: shape(2)[0]) for _ in range(2))
    first.traced(), shape(5), resumed.traced()
    assert first.executor.state_dict() == resumed.executor.state_dict()
    assert_follows(first, lambda: shape(2).insert(0, 3))


def test_a_cached_function_that_forgets_is_called_again():
    gain = functools.cache(lambda: GAIN)
    assert_follows(Owner(lambda _: gain()), lambda: (set_global(), gain.cache_clear()))


def test_a_type_that_a_step_spells_for_the_first_time_is_no_obstacle():
    """Torch 2.11 does so in `autograd.grad`, and typing_extensions, which hooks into it, looks at the stack."""
    kind = type("New", (), {})
    owner = Owner(lambda _: typing.cast(typing.Union[kind, int], GAIN))  # noqa: UP007
    assert_follows(owner, set_global)
