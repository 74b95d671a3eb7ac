"""The file formats: each turns a policy into the bytes of its files, and those bytes back into a function."""

import importlib
import io
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ding_like.tools.export.c.format import C
from ding_like.tools.export.graph import Arrays, Interface, refusing, trace
from ding_like.utils.errors import ConfigError
from ding_like.utils.extras import import_extra
from ding_like.utils.tree import tree_map

_OPSET = 20


class _OneFile:
    def __init__(self, out: Path) -> None:
        self.paths = [out]
        """The file that the user named, and any that goes with it."""

    def describe(self, interface: Interface) -> dict[str, Any]:
        return interface.describe()


class Onnx(_OneFile):
    _HINT = "Export to a .pt2 file, which takes any torch operation."

    def __init__(self, out: Path) -> None:
        super().__init__(out)
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read at the import.
        self._runtime = import_extra("onnxruntime", "onnx", "Exporting to ONNX")
        import_extra("onnxscript", "onnx", "Exporting to ONNX")

    def serialise(self, interface: Interface, facts: dict[str, str]) -> list[bytes]:
        program = trace(interface)
        with refusing("The policy cannot be written as ONNX", self._HINT):
            converted: Any = torch.onnx.export(
                program,
                input_names=list(interface.blank(1)),
                output_names=interface.outputs,
                opset_version=_OPSET,
                verbose=False,
                custom_translation_table={
                    torch.ops.aten.sort.stable: _stable_sort,
                    torch.ops.aten.repeat_interleave.self_int: _repeat_interleave,
                },
            )
            converted.rename_axes({port.shape[0].value: "batch" for port in converted.model.graph.inputs})
            converted.model.metadata_props.update(facts)
            for node in converted.model.graph.all_nodes():
                node.metadata_props.clear()  # Notes for debugging, larger than a small network.
            return [converted.model_proto.SerializeToString()]

    def load(self, files: list[bytes]) -> Callable[[Arrays], Arrays]:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        with refusing("onnxruntime cannot run the policy", self._HINT):
            session = self._runtime.InferenceSession(files[0], options, providers=["CPUExecutionProvider"])
        names = [port.name for port in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _operators() -> Any:
    return getattr(importlib.import_module("onnxscript"), f"opset{_OPSET}")


def _stable_sort(values: Any, stable: bool | None = None, dim: int = -1, descending: bool = False) -> Any:
    """torch cannot translate this, which MOPP's planner uses. ONNX's TopK keeps equal values in their order."""
    op = _operators()
    axis = dim % len(values.shape)
    return op.TopK(values, op.Shape(values, start=axis, end=axis + 1), axis=axis, largest=descending, sorted=True)


def _repeat_interleave(values: Any, repeats: Any, dim: int | None = None, output_size: Any = None) -> Any:
    """The planner uses this too, and onnxscript 0.7 repeats along the wrong axis if the count is the batch size."""
    op = _operators()
    values, axis = (op.Reshape(values, [-1]), 0) if dim is None else (values, dim % len(values.shape))
    before, after = op.Shape(values, end=axis), op.Shape(values, start=axis + 1)
    count = op.Constant(value_ints=[repeats]) if isinstance(repeats, int) else op.Reshape(repeats, [-1])
    spread = op.Expand(
        op.Unsqueeze(values, [axis + 1]), op.Concat(op.Shape(values, end=axis + 1), count, after, axis=0)
    )
    return op.Reshape(spread, op.Concat(before, op.Constant(value_ints=[-1]), after, axis=0))


class Pt2(_OneFile):
    _HINT = "ding_like.load_policy runs any model."

    def serialise(self, interface: Interface, facts: dict[str, str]) -> list[bytes]:
        program = trace(interface)
        file = io.BytesIO()
        with refusing("torch.export cannot save the policy", self._HINT):
            torch.export.save(program, file, extra_files={"ding_like.json": json.dumps(facts)})
        return [file.getvalue()]

    def load(self, files: list[bytes]) -> Callable[[Arrays], Arrays]:
        with refusing("torch.export cannot load the policy", self._HINT):
            module = torch.export.load(io.BytesIO(files[0])).module()
        return lambda inputs: tree_map(lambda out: out.numpy(force=True), module(tree_map(torch.tensor, inputs)))


_FORMATS: dict[str, type[Onnx | Pt2 | C]] = {".onnx": Onnx, ".pt2": Pt2, ".c": C}


def format_of(out: Path) -> Onnx | Pt2 | C:
    if out.suffix not in _FORMATS or out.is_dir():
        raise ConfigError(
            f"Cannot export to {out}. Name a file that ends in .c, in .onnx, or in .pt2 for torch.export."
        )
    return _FORMATS[out.suffix](out)
