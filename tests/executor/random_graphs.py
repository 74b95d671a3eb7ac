"""Seeded random graphs of torch operations, whose results do not depend on rounding or on the order of a sum.

Values are small multiples of 1/4, and an inexact operation is rounded to such at once. So a comparison or an `argmax`
further on has one right answer.
"""

import math
import random

import torch
from torch.nn import functional

DTYPES = [torch.float32] * 6 + [torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool]
SIZES = [1, 1, 2, 2, 3, 3, 3, 4, 5, 7, 17, 33]


def values(generator, shape, dtype, special):
    whole = torch.randint(-8, 9, shape, generator=generator)
    if not dtype.is_floating_point:
        return whole > 0 if dtype == torch.bool else whole.to(dtype)
    rare = torch.tensor([math.nan, math.inf, -math.inf])[whole % 3]
    return torch.where(torch.rand(shape, generator=generator) < special, rare, whole / 4).to(dtype)


def rounded(x):
    """The offset keeps exact results away from the steps."""
    return (x.clamp(-8, 8) * 4 + 0.3183).floor() / 4


def cast(x, dtype):
    """C leaves it open what a float out of an integer's range becomes."""
    if x.is_floating_point() and not dtype.is_floating_point and dtype != torch.bool:
        x = torch.where(x == x, x, 0).clamp(0 if dtype == torch.uint8 else -100, 100)
    return x.to(dtype)


# Each maker takes a `random.Random` and example operands, and returns a function of such operands.


def view(rng, x, y):
    dim, other = rng.randrange(x.ndim or 1), rng.randrange(x.ndim or 1)
    size, order = x.shape[dim] if x.ndim else 1, rng.sample(range(x.ndim), x.ndim)
    start, step, length = rng.randrange(size or 1), rng.choice([1, 1, 2, 3]), rng.randint(1, size or 1)
    return rng.choice(
        [
            lambda x, y: x.permute(order),
            lambda x, y: x.transpose(dim, other),
            lambda x, y: x[(slice(None),) * dim + (slice(start, start + length, step),)],
            lambda x, y: x.narrow(dim, size - length, length),
            lambda x, y: x.select(dim, start),
            lambda x, y: x.unsqueeze(dim),
            lambda x, y: x.unsqueeze(dim).expand(*x.shape[:dim], step + 1, *x.shape[dim:]),
            lambda x, y: x.flatten(min(dim, other), max(dim, other)),
            lambda x, y: x.reshape(x.shape[::-1]),
            lambda x, y: x.unfold(dim, length, step),
            lambda x, y: x.diagonal(0, dim, other),
            lambda x, y: x.chunk(2, dim)[-1],
            lambda x, y: x.contiguous(),
            lambda x, y: x.clone(),
        ]
    )


def elementwise(rng, x, y):
    number, dtype = rng.choice([-1, 0, 1, 2, 0.5, -1.25, True]), rng.choice(DTYPES)
    unary = rng.choice([torch.neg, torch.abs, torch.relu, torch.sign, torch.floor, torch.isnan, torch.logical_not])
    binary = rng.choice(
        [torch.add, torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum, torch.lt, torch.ge, torch.eq]
    )
    inexact = rng.choice([torch.exp, torch.tanh, torch.sigmoid, torch.log, torch.sqrt, torch.sin, functional.softplus])
    return rng.choice(
        [
            lambda x, y: unary(x),
            lambda x, y: binary(x, y),
            lambda x, y: binary(x, y),
            lambda x, y: binary(x, number),
            lambda x, y: rounded(inexact(x)),
            lambda x, y: rounded(x / (y.abs() + 1)),
            lambda x, y: torch.where(x > y, x, number),
            lambda x, y: x.masked_fill(y > 0, number),
            lambda x, y: x.clamp(-1, number),
            lambda x, y: torch.add(x, y, alpha=2),
            lambda x, y: cast(x, dtype),
            lambda x, y: torch.full_like(x, number),
        ]
    )


def reduction(rng, x, y):
    dim, keep = rng.randrange(-x.ndim, x.ndim or 1), rng.random() < 0.5
    dims = rng.sample(range(x.ndim), rng.randint(min(1, x.ndim), x.ndim))
    several, one = rng.choice([torch.sum, torch.amax, torch.amin]), rng.choice([torch.argmax, torch.argmin, torch.any])
    inexact, part = rng.choice([torch.mean, torch.logsumexp]), rng.randrange(2)
    return rng.choice(
        [
            lambda x, y: several(x, dims, keep),
            lambda x, y: x.sum(dims, keep),
            lambda x, y: one(x, dim, keep),
            lambda x, y: x.max(dim, keep)[part],
            lambda x, y: x - x.amax(dim, True),
            lambda x, y: rounded(inexact(x, dims, keep)),
            lambda x, y: rounded(4 * x.softmax(dim)),
            lambda x, y: x.cumsum(dim),
        ]
    )


def product(rng, x, y):
    return rng.choice(
        [
            lambda x, y: x @ y,
            lambda x, y: x @ y.transpose(-1, -2),
            lambda x, y: x.transpose(-1, -2) @ y,
            lambda x, y: torch.addmm(y[:, 0], x, y.t()),
        ]
    )


def rearrangement(rng, x, y):
    dim, shift = rng.randrange(x.ndim or 1), rng.randint(-2, 3)

    def index(x, y):
        return torch.atleast_1d(cast(y, torch.int64) % x.shape[dim])  # Python would read a single number.

    return rng.choice(
        [
            lambda x, y: torch.cat([x, y], dim),
            lambda x, y: torch.cat([x, x + 1, x], dim),
            lambda x, y: torch.stack([x, y], dim),
            lambda x, y: x.roll(shift, dim),
            lambda x, y: x.flip(dim),
            lambda x, y: functional.pad(x, (shift, 1)),
            lambda x, y: x.tril(shift),
            lambda x, y: x.sort(dim=dim, stable=True).values,
            lambda x, y: x.gather(dim, index(x, y)),
            lambda x, y: x.index_select(dim, index(x, y).flatten()),
            lambda x, y: x[(slice(None),) * dim + (index(x, y),)],
            lambda x, y: x.scatter(dim, index(x, y), shift % 2),
            lambda x, y: x.scatter_add(dim, index(x, y), x),
            lambda x, y: x.index_put((cast(y, torch.int64).flatten() % len(x),), x[0], accumulate=True),
        ]
    )


def write(rng, x, y):
    """Into a view of `x`, from `y` or from another part of `x`."""
    if overlaps_itself(x):
        raise ValueError
    part, source = view(rng, x, y), view(rng, x, y)
    if overlaps_itself(part(x, y)):
        raise ValueError
    dim, number = rng.randrange(x.ndim or 1), rng.choice([0, 1, 2])
    method = rng.choice([torch.Tensor.add_, torch.Tensor.mul_, torch.Tensor.sub_, assign, assign])

    def shift(x, y):
        length = x.shape[dim] - 1
        return method(x.narrow(dim, number % 2, length), x.narrow(dim, 1 - number % 2, length).clone())

    # Torch leaves the result open if the source overlaps the target, so a copy or an operation stands between.
    return rng.choice(
        [
            lambda x, y: method(x, y.clone()),
            lambda x, y: method(part(x, y), y * 2),
            lambda x, y: method(part(x, y), source(x, y).clone()),
            lambda x, y: method(x, source(x, y) + 1),
            lambda x, y: method(x, x.sum(dim, True)),
            lambda x, y: method(x, x),
            lambda x, y: method(x, x @ (x.transpose(-1, -2) @ x).sign()),
            lambda x, y: part(x, y).fill_(number),
            lambda x, y: part(x, y).relu_(),
            lambda x, y: x.masked_fill_(y > 0, number),
            lambda x, y: x.scatter_add_(dim, cast(y, torch.int64).abs() % x.shape[dim], x.clone()),
            shift,
        ]
    )


def assign(target, source):
    return target.copy_(cast(source, target.dtype))


def overlaps_itself(x):
    places = torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
    return len(places.unique()) < x.numel()


def gradient(rng, x, y):
    """Of a few operations in a row, which brings in their backward ones."""
    chain, example = [], x
    for _ in range(3):
        chain.append(rng.choice([view, view, product, rearrangement, elementwise])(rng, example, y))
        example = chain[-1](example, y)
        if example.numel() > 2000:
            raise ValueError

    def differentiate(x, y):
        with torch.enable_grad():
            result = leaf = x.clone().requires_grad_()
            for function in chain:
                result = function(result, y)
            return rounded(torch.autograd.grad(result.square().sum(), leaf)[0])

    return differentiate


MAKERS = [view] * 4 + [elementwise] * 4 + [write] * 5 + [reduction, product, rearrangement, gradient] * 2


class RandomGraph:
    """Some operations on four inputs, which it may write to."""

    def __init__(self, seed, length):
        rng, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        sizes = [rng.choice(SIZES), rng.choice(SIZES), 0 if rng.random() < 0.1 else rng.choice(SIZES[:8])]
        self.special = rng.choice([0, 0, 0.05])
        self.forms = [(rng.choices(sizes, k=rng.choice([0, 1, 2, 2, 2, 2, 3])), rng.choice(DTYPES)) for _ in range(4)]
        self.steps, pool = [], self.draw_inputs()
        while len(self.steps) < length:
            self._try_a_step(rng, pool)
        self.shown = sorted({len(pool) - 1, *rng.sample(range(len(pool)), 3)})

    def draw_inputs(self):
        return [values(self.generator, *form, self.special) for form in self.forms]

    def _try_a_step(self, rng, pool):
        """Most random steps do not fit their operands, and torch says which."""
        places = rng.choices(range(len(pool)), range(2, len(pool) + 2), k=2)
        x, y = (pool[place] for place in places)
        try:
            function = rng.choice(MAKERS)(rng, x, y)
            result = function(x, y)
        except (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError):
            return
        if result.numel() <= 5000 and result.ndim <= 5:
            self.steps.append((function, places))
            pool.append(result)

    def __call__(self, *inputs):
        pool = list(inputs)
        for function, places in self.steps:
            pool.append(function(*(pool[place] for place in places)))
        return [pool[place] for place in self.shown]
