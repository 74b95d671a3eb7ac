"""The child process that compiles one traced step: `python inductor_job.py JOB OUTPUT`."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch._inductor
from torch import Tensor, fx

from ding_like.executor.recorder import module_of

aten = torch.ops.aten

# A minimax fit of tanh(x) / x by a ratio of polynomials in x * x, on [-8, 8]. Lowest power first.
_TANH_NUMERATOR = (1.0, 0.1344683248, 0.003574358189, 2.193990255e-05, 1.529364944e-08)
_TANH_DENOMINATOR = (1.0, 0.467801618, 0.02617497253, 0.0003415793533, 8.548155254e-07)
_MATMUL_SHIM = (
    "AOTITorchError aoti_torch_cpu_matmul_small(AtenTensorHandle left, AtenTensorHandle right, "
    "AtenTensorHandle* bias, int32_t transpose_left, int32_t transpose_right, AtenTensorHandle* result)"
)


def rational_tanh(x: Tensor) -> Tensor:
    """Within 4e-7 of tanh, relatively, at a fraction of the cost: in small networks tanh outweighs the products."""

    def polynomial(coefficients: Sequence[float], square: Tensor) -> Any:
        return coefficients[0] + square * polynomial(coefficients[1:], square) if coefficients[1:] else coefficients[0]

    x = x.clamp(-8, 8)
    return (x * polynomial(_TANH_NUMERATOR, x * x) / polynomial(_TANH_DENOMINATOR, x * x)).clamp(-1, 1)


def define_matmul() -> Any:
    """Declare the operator that matmul.cpp implements. It follows any strides."""
    name, schema = (
        "ding_like::matmul_small",
        "(Tensor left, Tensor right, Tensor? bias, bool flip_left, bool flip_right)",
    )
    torch.library.define(name, f"{schema} -> Tensor", tags=[torch.Tag.flexible_layout])

    @torch.library.register_fake(name)
    def _(left: Tensor, right: Tensor, bias: Tensor | None, flip_left: bool, flip_right: bool) -> Tensor:
        return left.new_empty(left.shape[flip_left], right.shape[not flip_right])

    return torch.ops.ding_like.matmul_small.default


def use_own_matmul(node: Any, matmul: Any) -> None:
    *bias, left, right = node.args
    sizes = sorted([*left.meta["val"].shape, right.meta["val"].shape[1]])
    plain_bias = all(each.meta["val"].shape == node.meta["val"].shape[1:] for each in bias)
    # BLAS stays ahead on a matrix times a vector, and may on matrices that outgrow the caches.
    if node.kwargs or not plain_bias or sizes[0] == 0 or 1 in node.meta["val"].shape or sizes[1] > 512:
        return
    (left, flip_left), (right, flip_right) = _before_transposes(left), _before_transposes(right)
    node.target, node.args = matmul, (left, right, bias[0] if bias else None, flip_left, flip_right)


def _before_transposes(node: Any) -> tuple[fx.Node, bool]:
    flipped = False
    while node.target is aten.t.default:
        node, flipped = node.args[0], not flipped
    return node, flipped


class _IntoLastArguments(torch.nn.Module):
    """Writes a step's results into further arguments, so that a call makes no tensor for Python."""

    def __init__(self, step: torch.nn.Module, arguments: int) -> None:
        super().__init__()
        self.step, self.arguments = step, arguments

    def forward(self, *tensors: Tensor) -> tuple[()]:
        for place, result in zip(tensors[self.arguments :], self.step(*tensors[: self.arguments]), strict=True):
            place.copy_(result)
        return ()


def main(job_path: str, output_path: str) -> None:
    job = torch.load(job_path, weights_only=True)
    torch.set_num_threads(job["threads"])
    step = _IntoLastArguments(module_of(job["source"], job["constants"]), len(job["arguments"]))
    program, matmul = torch.export.export(step, (*job["arguments"], *job["results"])), define_matmul()
    for node in list(program.graph.nodes):
        if getattr(node.meta.get("val"), "dtype", None) != torch.float32:
            continue
        if node.target in (aten.mm.default, aten.addmm.default) and job["own_matmul"]:
            use_own_matmul(node, matmul)
        elif node.target is aten.tanh.default:
            node.target = rational_tanh
    program.graph_module.recompile()
    options = {
        "aot_inductor.custom_ops_to_c_shims": {matmul: [_MATMUL_SHIM]},
        "aot_inductor.precompile_headers": False,
        "aot_inductor.enable_line_tables": False,
        "cpp.vec_isa_ok": True,
    }
    known = {name: value for name, value in options.items() if name in torch._inductor.config.get_config_copy()}
    torch._inductor.aoti_compile_and_package(program, package_path=output_path, inductor_configs=known)


if __name__ == "__main__":
    main(*sys.argv[1:])
