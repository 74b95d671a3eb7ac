"""The elementwise operations, as C expressions. A new one is one row.

A row's key is the operation's name in ATen, and then each of its text arguments after a dot. In the expression,
`{name}` is the argument of that name in the operation's schema, and `{t}` is the type: `exp_{t}` is in prelude.h.
A comparison with NaN is false, so each row is written to let NaN through where torch does.
"""

ELEMENTWISE = {
    # Copies and fills.
    "clone": "{self}",
    "_to_copy": "{self}",
    "copy": "{src}",
    "fill": "{value}",
    "full": "{fill_value}",
    "full_like": "{fill_value}",
    "new_full": "{fill_value}",
    "scalar_tensor": "{s}",
    **dict.fromkeys(("zero", "zeros", "zeros_like", "new_zeros"), "0"),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), "1"),
    # Arithmetic.
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "neg": "-{self}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "sign": "({self} > 0) - ({self} < 0)",
    "sgn": "({self} > 0) - ({self} < 0)",
    # Comparisons and choices.
    "eq": "{self} == {other}",
    "ne": "{self} != {other}",
    "lt": "{self} < {other}",
    "le": "{self} <= {other}",
    "gt": "{self} > {other}",
    "ge": "{self} >= {other}",
    "isnan": "{self} != {self}",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "logical_xor": "({self} != 0) ^ ({other} != 0)",
    "where": "{condition} != 0 ? {self} : {other}",
    "masked_fill": "{mask} != 0 ? {value} : {self}",
    "maximum": "({self} > {other}) | ({self} != {self}) ? {self} : {other}",
    "minimum": "({self} < {other}) | ({self} != {self}) ? {self} : {other}",
    "clamp_min": "({self} < {min}) | ({min} != {min}) ? {min} : {self}",
    "clamp_max": "({self} > {max}) | ({max} != {max}) ? {max} : {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
}

FLOAT = ELEMENTWISE | {
    **{name: f"{name}_{{t}}({{self}})" for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt", "erf")},
    **{name: f"{name}_{{t}}({{self}})" for name in ("sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: f"{name}_{{t}}({{self}})" for name in ("floor", "ceil", "trunc")},
    "abs": "fabs_{t}({self})",
    "round": "rint_{t}({self})",
    "atanh": "(log1p_{t}({self}) - log1p_{t}(-{self})) / 2",
    "xlogy": "({self} == 0) & ({other} == {other}) ? 0 : {self} * log_{t}({other})",
    "atan2": "atan2_{t}({self}, {other})",
    "pow": "pow_{t}({self}, {exponent})",
    "fmod": "fmod_{t}({self}, {other})",
    "div": "{self} / {other}",
    "reciprocal": "1 / {self}",
    "rsqrt": "1 / sqrt_{t}({self})",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "lerp": "2 * fabs_{t}({weight}) < 1 ? {self} + {weight} * ({end} - {self})"
    " : {end} - ({end} - {self}) * (1 - {weight})",
    # Activations.
    "sigmoid": "1 / (1 + exp_{t}(-{self}))",
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "elu": "{self} > 0 ? {self} * {scale} : expm1_{t}({self} * {input_scale}) * {alpha} * {scale}",
    "celu": "{self} > 0 ? {self} : expm1_{t}({self} / {alpha}) * {alpha}",
    "elu_backward": "{grad_output} * ({self_or_result} > 0 ? {scale} : {input_scale} * ({is_result} != 0"
    " ? {self_or_result} + {alpha} * {scale} : {alpha} * {scale} * exp_{t}({self_or_result} * {input_scale})))",
    "silu_backward": "{grad_output} / (1 + exp_{t}(-{self})) * (1 + {self} * (1 - 1 / (1 + exp_{t}(-{self}))))",
    "hardtanh_backward": "({self} > {min_val}) & ({self} < {max_val}) ? {grad_output} : 0",
    "hardsigmoid": "({self} < -3 ? 0 : {self} > 3 ? 6 : {self} + 3) / 6",
    "hardsigmoid_backward": "({self} > -3) & ({self} < 3) ? {grad_output} / 6 : 0",
    "hardswish": "{self} * ({self} < -3 ? 0 : {self} > 3 ? 6 : {self} + 3) / 6",
    "hardswish_backward": "{self} <= -3 ? 0 : {self} >= 3 ? {grad_output} : {grad_output} * (2 * {self} + 3) / 6",
    "silu": "{self} / (1 + exp_{t}(-{self}))",
    "softplus": "{self} * {beta} > {threshold} ? {self} : log1p_{t}(exp_{t}({self} * {beta})) / {beta}",
    "softplus_backward": "{self} * {beta} > {threshold} ? {grad_output}"
    " : {grad_output} / (1 + exp_{t}(-{self} * {beta}))",
}

INTEGER = ELEMENTWISE | {
    "abs": "{self} < 0 ? -{self} : {self}",
    "bitwise_not": "~{self}",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "bitwise_xor": "{self} ^ {other}",
    "floor_divide": "{self} / {other} - ({self} % {other} < 0)",
    "remainder": "{self} % {other} + ({self} % {other} < 0 ? {other} : 0)",
}

DIVISIONS = frozenset({"floor_divide", "remainder"})
"""These rows hold only for a positive constant. Torch takes other divisors, and raises for zero."""

BOOLEAN = INTEGER | {"bitwise_not": "!{self}"}

REDUCTIONS = {"sum": "sum", "prod": "prod", "amax": "max", "amin": "min"}
"""From ATen's name to the fold."""
