"""The compiler that turns a traced `act` or `update` method into plain C.

This package has no public names. The generated code needs no headers or development libraries. If the machine has no C
compiler, the `compiler` extra installs Zig's as a wheel.

## Platforms

| Machine | Vector instructions | How it is tested |
|---|---|---|
| Linux, x86-64 | AVX-512, AVX2 or SSE2, whichever torch uses | Whole runs with gcc, clang and Zig |
| Linux, aarch64 | NEON | Code from gcc and Zig runs under qemu, and is compared with x86-64 |
| macOS and Windows | The same | Zig links the code for them, but it has never run there |

The AVX-512 code is compiled in tests, but has been run only with narrower vectors.

Compiled code follows IEEE arithmetic, including NaN, and repeats bit for bit. Another compiler or instruction set may
round differently, so resuming with one is reported as inexact.

## The cache

Code is compiled once for each network, batch size, compiler and instruction set. Changing the learning rate, discount,
budget or seed needs no compiling. A run that finds all its code in the cache starts no other program.

- **Location.** The cache is `$DING_LIKE_CACHE`, or else `ding_like` in `$XDG_CACHE_HOME` or `~/.cache`. You can delete
  it, even during a run.
- **Size.** It keeps the 2,000 most recently used files. An entry takes some tens of kilobytes.
- **Security.** Entries are native code, so a cache that another user owns, or that anyone can write to, is ignored.
  Compiled code is never stored in a run's folder, or loaded from one.
- **No usable cache.** The run warns, and still compiles.
- **Concurrent runs.** They share the cache. When several need the same code, one compiles it while the others wait.
- **Damage.** An entry that fails its checksum is compiled again.
- **Compiler errors.** The warning names a file in the cache with the command, its output and the source.

## What is compiled

- **Elementwise operations, reductions and indexing** become fused C loops, over memory that is laid out once.
- **Float32 functions** such as `exp`, `log`, `tanh`, `erf` and `sin` become vectorised polynomials, accurate to a few
  units in the last place.
- **Float32 matrix products**, with any ReLU that follows, use a built-in kernel, because BLAS spends much of a small
  product's time on dispatch. On Linux with AVX2 or AVX-512, the kernel takes products with at most one dimension above
  512. Elsewhere, it takes those below 4 million multiplications.
- **Activations, losses, embeddings, attention, and layer, group and batch norm** use the same loops and products.
- **Small convolutions and pooling** do too, for windows of up to 64 positions and 262,144 elements in all. A
  convolution becomes a matrix product over its windows.
- **`nn.LSTM`, `nn.GRU` and a recurrent model's `step`** are compiled for one time step, forward and backward. That code
  is repeated, so longer sequences add no code.
- **Random draws**, such as dropout, `torch.randn` and samples of `torch.distributions`, use torch's global generator in
  the same order as an eager run. The run seeds and saves that generator, and evaluation leaves it unchanged.
- **All other operations** call torch on the same memory. These include larger products, and large, grouped or
  transposed convolutions.

These parts of the training loop also run as one native call each:

- **An iteration's updates**, including gathering each batch. A long call returns to Python ten times a second, so that
  Ctrl-C works.
- **GAE**, with the critic's values, if the rollout has between half and twice `policy.collect.n_sample` rows.
- **Stepping all envs** in the run's own process, and checking, storing and counting the results, if an observation is
  a single array. The end of an episode, or a reward that is not a float, goes through Python.
- **Sampling a small uniform batch** from the replay buffer, with its n-step returns. The batch is the same as NumPy's.
"""
