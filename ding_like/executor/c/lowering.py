"""From ATen operations to statements. A view is no work, and what has no rule here stays a torch call."""

import functools
import string
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from ding_like.executor.c import operations as tables
from ding_like.executor.c import products
from ding_like.executor.c.decompositions import DECOMPOSITIONS
from ding_like.executor.c.ir import (
    C_TYPES,
    Assign,
    Buffer,
    Graph,
    Lookup,
    Operand,
    Product,
    Repeat,
    Statement,
    TorchCall,
    View,
    constant,
    temporary,
    views_in,
)
from ding_like.executor.loops import Repetition
from ding_like.executor.recorder import NotCompilableError, Operation, OperationLog, tensors_in

Arguments = dict[str, Any]

_UNINITIALISED = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})
# The arguments that a row of the table need not name. Any other that it leaves out makes the operation a torch call.
_NOT_VALUES = frozenset(
    {"self", "size", "dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "self_is_result"}
)
_MASKS = frozenset({"condition", "mask"})
# Their schemas do not say that they write to these.
_UNDECLARED_WRITES = {"native_batch_norm": ("running_mean", "running_var")}


def lower(
    operations: Sequence[Operation], arguments: Sequence[Tensor], results: Sequence[Tensor], whole: Container[str] = ()
) -> Graph:
    """Return the statements that compute `results` from `arguments`. Any other tensor that is read is a constant.

    The operations named in `whole` are not decomposed.
    """
    lowering = _Lowering(whole)
    given = [lowering.place(tensor) for tensor in arguments]
    with torch.no_grad():
        for operation in operations:
            lowering.add(operation)
    returned = [lowering.place(tensor) for tensor in results]
    for view in (*given, *returned):
        view.buffer.external = True
    if any(view.buffer.content is not None for statement in lowering.statements for view in statement.writes()):
        raise NotCompilableError("the model writes into a tensor that is no registered buffer")
    return Graph(lowering.statements, given, returned)


class _DryLog(OperationLog):
    """Writes down what a decomposition does to the step's own tensors, such as running statistics, but spares them."""

    def __init__(self, spared: Container[torch.UntypedStorage]) -> None:
        super().__init__()
        self._spared = spared

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func._schema.is_mutable and args[0].untyped_storage() in self._spared:
            self.operations.append(Operation(func, args, kwargs or {}, args[0]))
            return args[0]
        return super().__torch_dispatch__(func, types, args, kwargs)


class _Lowering:
    def __init__(self, whole: Container[str]) -> None:
        self._whole = whole
        self.statements: list[Statement] = []
        self._buffers: dict[torch.UntypedStorage, Buffer] = {}

    def place(self, tensor: Tensor) -> View:
        """Return where a tensor is, making a buffer if its memory is new."""
        if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
            raise NotCompilableError("the model uses a tensor that is sparse, quantised or conjugated")
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(storage.nbytes())
        return View(buffer, tensor.dtype, int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())

    def add(self, operation: Operation) -> None:
        func, result = operation.func, operation.result
        if isinstance(func, Repetition):
            return self._repeat(func)
        name, arguments = _name_of(func), _by_name(operation)
        inputs, outputs = list(tensors_in(list(arguments.values()))), list(tensors_in(result))
        for tensor in inputs:
            self._adopt(tensor)
        given = {tensor.untyped_storage() for tensor in inputs}
        fresh = [tensor for tensor in outputs if tensor.untyped_storage() not in given]
        places = [self.place(tensor) for tensor in outputs]
        is_view = torch.Tag.inplace_view in func.tags or (outputs and not fresh and not func._schema.is_mutable)
        if is_view or name in _UNINITIALISED or (places and not any(view.count for view in places)):
            return
        if all(tensor.dtype in C_TYPES for tensor in (*inputs, *outputs)) and self._native(operation, name, arguments):
            return
        if not inputs and torch.Tag.nondeterministic_seeded not in func.tags and isinstance(result, Tensor):
            values = func(*operation.args, **operation.kwargs)  # Such as `arange`. The first may have been overwritten.
            if values.dtype in C_TYPES:
                return self.assign(places[0], "{0}", [places[0]._replace(buffer=constant(values))])
        self._call_torch(operation, arguments, fresh)

    def _adopt(self, tensor: Tensor) -> None:
        """Memory that is read, though nothing made it, is a constant."""
        if (storage := tensor.untyped_storage()) not in self._buffers:
            self._buffers[storage] = constant(torch.empty(0, dtype=torch.uint8).set_(storage).clone())

    def _repeat(self, repetition: Repetition) -> None:
        shared = repetition.shared()
        body = lower(repetition.operations, [inner for inner, _ in shared], [], self._whole)
        written = frozenset(view.buffer for statement in body.statements for view in statement.writes())
        links = {}
        for view, (inner, outer) in zip(body.arguments, shared, strict=True):
            if view.buffer not in written or inner.untyped_storage() not in repetition.stacks:
                self._adopt(outer)
            links[view.buffer] = self.place(outer)
        self.statements.append(Repeat(repetition.steps, body.statements, links, written))

    def _native(self, operation: Operation, name: str, arguments: Arguments) -> bool:
        result = operation.result
        if name in DECOMPOSITIONS and name not in self._whole and self._decompose(operation, DECOMPOSITIONS[name]):
            return True
        if not isinstance(result, Tensor):
            return False
        given = {key: value for key, value in arguments.items() if key not in ("out", "grad_input")}
        if name in tables.REDUCTIONS:
            return self._reduce(tables.REDUCTIONS[name], result, given)
        if name in _RULES:
            return _RULES[name](self, result, given)
        return self._elementwise(name, result, given, operation.func._schema.is_mutable)

    def assign(
        self, target: View, code: str, operands: Sequence[Operand], dtype: torch.dtype | None = None, **how: Any
    ) -> None:
        """Add an `Assign`, with its operands broadcast."""
        if target.count:
            target = target.broadcast(target.shape)
            operands = [each.broadcast(target.shape) if type(each) is View else each for each in operands]
            if not how.get("in_order"):
                operands = [self._apart_from(target, each, same_is_safe="fold" not in how) for each in operands]
            self.statements.append(Assign(target, code, tuple(operands), dtype or target.dtype, **how))

    def _apart_from(self, target: View, operand: Operand, same_is_safe: bool = False) -> Any:
        """Return the operand, or a copy if writing the target might change it before it is read."""
        if isinstance(operand, Lookup):
            return Lookup(self._apart_from(target, operand.table), operand.dim, self._apart_from(target, operand.index))
        if not isinstance(operand, View) or not operand.may_overlap(target) or (same_is_safe and operand == target):
            return operand
        self.assign(copy := temporary(operand.shape, operand.dtype), "{0}", [operand])
        return copy

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.place(value)
        return [self._operand(item) for item in value] if type(value) in (list, tuple) else value

    def _decompose(self, operation: Operation, decomposition: Callable[..., Any]) -> bool:
        if any(each.is_out for each in operation.func._schema.arguments):
            return False
        with _DryLog(self._buffers) as log:
            found = decomposition(*operation.args, **operation.kwargs)
            if found is NotImplemented:
                return False
            pairs = zip(_listed(operation.result), _listed(found), strict=True)
            copies = [(place, value.reshape(place.shape)) for place, value in pairs if place is not None]
        for each in log.operations:
            self.add(each)
        for place, value in copies:
            self.assign(self.place(place), "{0}", [self.place(value)])
        return True

    def _elementwise(self, name: str, result: Tensor, arguments: Arguments, in_place: bool) -> bool:
        key = ".".join([name, *(value for value in arguments.values() if isinstance(value, str))])
        if (row := tables.FLOAT.get(key) or tables.INTEGER.get(key)) is None:
            return False
        values = {key: value for key, value in arguments.items() if value is not None and not isinstance(value, str)}
        names = _fields_of(row)
        if not set(names) <= values.keys() <= {*names, *_NOT_VALUES} or complex in map(type, values.values()):
            return False
        dtype = _computing_type(result, [values[each] for each in names if each not in _MASKS], in_place)
        table = tables.FLOAT if dtype.is_floating_point else tables.BOOLEAN if dtype == torch.bool else tables.INTEGER
        if key not in table or (key in tables.DIVISIONS and not _is_divisor(values["other"], dtype)):
            return False
        code = table[key].format(t="{t}", **{each: f"{{{place}}}" for place, each in enumerate(names)})
        self.assign(self.place(result), code, [self._operand(values[each]) for each in names], dtype)
        return True

    def _reduce(self, fold: str, result: Tensor, arguments: Arguments) -> bool:
        source, target, dim = self.place(arguments["self"]), self.place(result), arguments.get("dim")
        if not source.count or (fold == "sum" and result.dtype == torch.bool):
            return False
        rank = len(source.shape)
        dims = {each % max(rank, 1) for each in ([dim] if isinstance(dim, int) else dim or range(rank))}
        kept = iter([stride for size, stride in zip(target.shape, target.strides, strict=True) if size > 1])
        strides = tuple(0 if each in dims or size == 1 else next(kept) for each, size in enumerate(source.shape))
        if source.count == target.count:
            self.assign(target._replace(shape=source.shape, strides=strides), "{0}", [source])
        else:
            self.assign(target._replace(shape=source.shape, strides=strides), "{0}", [source], fold=fold)
        return True

    def _cumsum(self, result: Tensor, arguments: Arguments) -> bool:
        target = self.place(result)
        self.assign(target, "{0}", [self.place(arguments["self"])])
        if result.ndim:
            dim = arguments["dim"] % result.ndim
            earlier, later = (target.narrow(dim, start, target.shape[dim] - 1) for start in (0, 1))
            self.assign(later, "{0} + {1}", [earlier, later], in_order=True)
        return True

    def _flip(self, result: Tensor, arguments: Arguments) -> bool:
        source = self.place(arguments["self"])
        for dim in {each % result.ndim for each in arguments["dims"] if result.ndim}:
            strides = (*source.strides[:dim], -source.strides[dim], *source.strides[dim + 1 :])
            source = source._replace(offset=source.narrow(dim, source.shape[dim] - 1, 1).offset, strides=strides)
        self.assign(self.place(result), "{0}", [source])
        return True

    def _lookup(self, table: Tensor, arguments: Arguments) -> Lookup | None:
        index = self.place(arguments["index"])
        if not table.ndim or table.ndim != len(index.shape) or not table.numel() or not index.count:
            return None
        return Lookup(self.place(table), arguments["dim"] % table.ndim, index.broadcast(index.shape))

    def _gather(self, result: Tensor, arguments: Arguments) -> bool:
        if lookup := self._lookup(arguments["self"], arguments):
            self.assign(self.place(result), "{0}", [lookup])
        return lookup is not None

    def _scatter(self, result: Tensor, arguments: Arguments, fold: str | None = None) -> bool:
        if (lookup := self._lookup(result, arguments)) is None or "reduce" in arguments:
            return False
        fold = "max" if fold and result.dtype == torch.bool else fold  # True + True is True.
        target, source = lookup.table, self._operand(arguments.get("src", arguments.get("value")))
        if isinstance(source, View):  # It may be larger than the index.
            source = self._apart_from(target, source._replace(shape=lookup.index.shape).broadcast(lookup.index.shape))
        lookup = lookup._replace(index=self._apart_from(target, lookup.index))
        self.assign(target, "{0}", [self.place(arguments["self"])])
        self.statements.append(Assign(lookup, "{0}", (source,), target.dtype, fold, in_order=True))
        return True

    def _product(self, result: Tensor, arguments: Arguments) -> bool:
        *bias, left, right = (self.place(value) for value in arguments.values() if isinstance(value, Tensor))
        target, depth = self.place(result), left.shape[-1]
        batch, rows, columns = shape = (1, *target.shape)[-3:]
        plain = arguments.get("alpha", 1) == arguments.get("beta", 1) == 1 and result.dtype == torch.float32
        if not plain or not depth or not products.is_ours(rows, columns, depth):
            return False
        left, right, *bias = (self._apart_from(target, each) for each in (left, right, *bias))
        left, right = left.broadcast((batch, rows, depth)), right.broadcast((batch, depth, columns))
        self.statements.append(
            Product(target.broadcast(shape), left, right, bias[0].broadcast(shape) if bias else None)
        )
        return True

    def _call_torch(self, operation: Operation, arguments: Arguments, fresh: list[Tensor]) -> None:
        func, given = operation.func, {name: self._operand(value) for name, value in arguments.items()}
        written = [each.name for each in func._schema.arguments if each.alias_info and each.alias_info.is_write]
        mutated = list(views_in([given[name] for name in (*written, *_UNDECLARED_WRITES.get(_name_of(func), ()))]))
        returned = _listed(operation.result)
        results = [self.place(each) if any(each is new for new in fresh) else None for each in returned]
        self.statements.append(TorchCall(func, given, results, mutated))


_RULES: dict[str, Callable[[_Lowering, Tensor, Arguments], bool]] = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _Lowering._product),
    "cumsum": _Lowering._cumsum,
    "flip": _Lowering._flip,
    "gather": _Lowering._gather,
    "scatter": _Lowering._scatter,
    "scatter_add": functools.partial(_Lowering._scatter, fold="sum"),
}


@functools.cache
def _name_of(func: OpOverload) -> str:
    """An in-place operation has the name of the plain one. One from another library matches no rule."""
    return func._schema.name.removeprefix("aten::").removesuffix("_")


@functools.cache
def _defaults_of(func: OpOverload) -> Arguments:
    return {each.name: each.default_value for each in func._schema.arguments}


def _by_name(operation: Operation) -> Arguments:
    defaults = _defaults_of(operation.func)
    return defaults | dict(zip(defaults, operation.args, strict=False)) | operation.kwargs


@functools.cache
def _fields_of(row: str) -> list[str]:
    return list(dict.fromkeys(name for _, name, _, _ in string.Formatter().parse(row) if name and name != "t"))


def _computing_type(result: Tensor, values: list[Any], in_place: bool) -> torch.dtype:
    """Torch computes in the result's type, unless that is a truth value or was fixed beforehand."""
    if result.dtype == torch.bool and values:
        return torch.result_type(values[0], values[min(1, len(values) - 1)])
    wider = [value.dtype for value in values if in_place and isinstance(value, Tensor) and value.ndim]
    return functools.reduce(torch.promote_types, wider, result.dtype)


def _is_divisor(value: object, dtype: torch.dtype) -> bool:
    return type(value) is int and 0 < value <= torch.iinfo(dtype).max


def _listed(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
