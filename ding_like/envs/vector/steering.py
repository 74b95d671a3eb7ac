"""Carries orders to the envs inside a vector env."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ding_like.envs.single.adapter import is_sb3_vector, layers
from ding_like.envs.single.orders import Method, Order, Refusal, carry_out, layers_to_steer, no_such, wrong_kind
from ding_like.envs.vector.driver import SoleEnv, VectorDriver
from ding_like.utils.objects import instance_dict


def holds_envs(driver: VectorDriver) -> bool:
    return isinstance(driver.env.unwrapped, SyncVectorEnv | AsyncVectorEnv) or _sb3_env(driver) is not None


def deliver(driver: VectorDriver, order: Order, index: int) -> object:
    """Return the result or `Refusal` of one env, or of the vector env itself if it holds no plain ones."""
    base = driver.env.unwrapped
    if isinstance(base, SyncVectorEnv):
        member = base.envs[index]
        if isinstance(member, SoleEnv):
            return deliver(member._driver, order, 0)
        return carry_out(order, layers_to_steer(member))
    if isinstance(base, AsyncVectorEnv):
        return _in_worker(partial(_call_in_worker, base, index), order, driver)
    if (venv := _sb3_env(driver)) is not None:
        return _in_worker(lambda *args, **kwargs: venv.env_method(*args, indices=index, **kwargs)[0], order, driver)
    if driver._native and order.verb == "set_attr":
        return Refusal("runs in native code, which reads its settings only when it is built. Give them in env.kwargs.")
    return carry_out(order, layers(driver.env))


def _sb3_env(driver: VectorDriver) -> Any:
    venv = instance_dict(driver.env.unwrapped).get("venv")
    return venv if is_sb3_vector(venv) else None


def _call_in_worker(base: AsyncVectorEnv, index: int, name: str, /, *args: object, **kwargs: object) -> object:
    """Gymnasium's own `call` reaches all envs or none."""
    base.parent_pipes[index].send(("_call", (name, args, kwargs)))
    result, has_worked = base.parent_pipes[index].recv()
    if not has_worked:
        raise base.error_queue.get()[2]
    return result


def _in_worker(call: Callable[..., object], order: Order, driver: VectorDriver) -> object:
    """An error ends another library's worker, so what can be checked is checked first."""
    name, probe = order.name, driver.stack[len(layers(driver.env)) :]  # A closed copy of the first env, if any.
    if "." in name:
        return Refusal("is in a vector env's worker, which takes no name with dots. Give the env a set_... method.")
    if not call("has_wrapper_attr", name):
        return no_such(name, probe)
    found = carry_out(Order("get_attr", name), probe)
    if order.verb == "call":
        may_be_called = callable(found) or isinstance(found, Method | Refusal)
        return call(name, *order.args, **order.kwargs) if may_be_called else wrong_kind(order, is_method=False)
    if isinstance(found, Method):
        return found if order.verb == "get_attr" else wrong_kind(order, is_method=True)
    if order.verb == "set_attr":
        return call("set_wrapper_attr", name, *order.args)
    return Method(name) if inspect.ismethod(value := call("get_wrapper_attr", name)) else value
