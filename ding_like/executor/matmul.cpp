// Float32 matrix products for the sizes of RL networks, called by compiled steps.
//
// At these sizes torch's BLAS spends much of its time on dispatch, and on AMD processors it uses half the vector
// width. Each result is summed over k in order, whatever the thread count, so results are repeatable.

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

namespace {

#ifdef __AVX512F__
constexpr int LANES = 16, VECTORS = 4;
#else
constexpr int LANES = 8, VECTORS = 2;
#endif
constexpr int ROWS = 6;  // ROWS x VECTORS sums, and their operands, fill the registers.
constexpr int PANEL = LANES * VECTORS;
constexpr int DEPTH = 256;  // A panel of this depth stays in the inner caches.
constexpr int64_t WORK_PER_THREAD = 1 << 21;

using Vector = float __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

struct Matrix {
  float* data;
  int64_t row_stride, column_stride;

  float& at(int64_t row, int64_t column) const { return data[row * row_stride + column * column_stride]; }
  Matrix from(int64_t row, int64_t column) const { return {&at(row, column), row_stride, column_stride}; }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// c = start + a b, for R rows and `width` columns, which fill V vectors or fall short in the last.
template <int R, int V>
void tile(Matrix a, Matrix b, Matrix start, Matrix c, int depth, int width) {
  Vector sums[R][V] = {};
  for (int k = 0; k < depth; ++k) {
    const Vector* row = reinterpret_cast<const Vector*>(b.data + k * b.row_stride);
#pragma GCC unroll 8
    for (int r = 0; r < R; ++r) {
      const float factor = a.at(r, k);
#pragma GCC unroll 8
      for (int v = 0; v < V; ++v) sums[r][v] += factor * row[v];
    }
  }
  if (width == V * LANES && c.column_stride == 1 && start.column_stride == 1) {
#pragma GCC unroll 8
    for (int r = 0; r < R; ++r) {
#pragma GCC unroll 8
      for (int v = 0; v < V; ++v) {
        const Vector first = start.data ? reinterpret_cast<Vector*>(&start.at(r, 0))[v] : Vector{};
        reinterpret_cast<Vector*>(&c.at(r, 0))[v] = first + sums[r][v];
      }
    }
    return;
  }
  float spilled[R][V * LANES];
#pragma GCC unroll 8
  for (int r = 0; r < R; ++r) {
#pragma GCC unroll 8
    for (int v = 0; v < V; ++v) reinterpret_cast<Vector*>(spilled[r])[v] = sums[r][v];
  }
  for (int r = 0; r < R; ++r)
    for (int j = 0; j < width; ++j) c.at(r, j) = (start.data ? start.at(r, j) : 0.0f) + spilled[r][j];
}

using Tile = void (*)(Matrix, Matrix, Matrix, Matrix, int, int);

template <int R = ROWS, int V = VECTORS>
Tile tile_for(int rows, int vectors) {
  if constexpr (R > 1)
    if (rows < R) return tile_for<R - 1, V>(rows, vectors);
  if constexpr (V > 1)
    if (vectors < V) return tile_for<R, V - 1>(rows, vectors);
  return tile<R, V>;
}

void transpose_8x8(const float* in, int64_t stride, float* out) {
  for (int half = 0; half < 8; half += 4) {
    __m256 x[4];
    for (int i = 0; i < 4; ++i) x[i] = _mm256_loadu2_m128(in + (i + 4) * stride + half, in + i * stride + half);
    const __m256 low01 = _mm256_unpacklo_ps(x[0], x[1]), high01 = _mm256_unpackhi_ps(x[0], x[1]);
    const __m256 low23 = _mm256_unpacklo_ps(x[2], x[3]), high23 = _mm256_unpackhi_ps(x[2], x[3]);
    _mm256_store_ps(out + (half + 0) * PANEL, _mm256_shuffle_ps(low01, low23, 0x44));
    _mm256_store_ps(out + (half + 1) * PANEL, _mm256_shuffle_ps(low01, low23, 0xEE));
    _mm256_store_ps(out + (half + 2) * PANEL, _mm256_shuffle_ps(high01, high23, 0x44));
    _mm256_store_ps(out + (half + 3) * PANEL, _mm256_shuffle_ps(high01, high23, 0xEE));
  }
}

// Copy `depth` x `width` of b into rows of whole vectors.
void pack(Matrix b, int depth, int width, float* panel) {
  if (b.column_stride == 1 && width == PANEL) {
    for (int k = 0; k < depth; ++k) std::copy_n(&b.at(k, 0), PANEL, panel + k * PANEL);
    return;
  }
  if (width % LANES)
    for (int k = 0; k < depth; ++k) *reinterpret_cast<Vector*>(panel + k * PANEL + width / LANES * LANES) = Vector{};
  const int blocked_depth = b.row_stride == 1 ? depth / 8 * 8 : 0, blocked_width = width / 8 * 8;
  for (int j = 0; j < blocked_width; j += 8)
    for (int k = 0; k < blocked_depth; k += 8) transpose_8x8(&b.at(k, j), b.column_stride, panel + k * PANEL + j);
  for (int k = 0; k < depth; ++k)
    for (int j = k < blocked_depth ? blocked_width : 0; j < width; ++j) panel[k * PANEL + j] = b.at(k, j);
}

void multiply_panel(Matrix a, Matrix b, Matrix start, Matrix c, int64_t m, int width, int64_t k) {
  alignas(64) float panel[DEPTH * PANEL];
  const int vectors = (width + LANES - 1) / LANES;
  for (int64_t done = 0; done < k; done += DEPTH, start = c) {
    const int depth = std::min<int64_t>(DEPTH, k - done);
    Matrix part = b.from(done, 0);
    // Rows far apart fall into a few sets of the cache, and would push one another out.
    if (b.column_stride != 1 || width % LANES || (b.row_stride >= 128 && m >= 64)) {
      pack(part, depth, width, panel);
      part = {panel, PANEL, 1};
    }
    for (int64_t i = 0; i < m; i += ROWS) {
      const Tile run = tile_for(std::min<int64_t>(ROWS, m - i), vectors);
      run(a.from(i, done), part, start.data ? start.from(i, 0) : start, c.from(i, 0), depth, width);
    }
  }
}

void multiply(Matrix a, Matrix b, Matrix start, Matrix c, int64_t m, int64_t n, int64_t k) {
  if (n < LANES / 2 && m > n)  // Vectors run along the columns, so a narrow result is made transposed.
    return multiply(b.transposed(), a.transposed(), start.transposed(), c.transposed(), n, m, k);
  const auto run = [&](int64_t j) {
    multiply_panel(a, b.from(0, j), start.data ? start.from(0, j) : start, c.from(0, j), m, std::min<int64_t>(PANEL, n - j), k);
  };
  if (m * n * k < 2 * WORK_PER_THREAD) {
    for (int64_t j = 0; j < n; j += PANEL) run(j);
  } else {
#pragma omp parallel for
    for (int64_t j = 0; j < n; j += PANEL) run(j);
  }
}

Matrix view(AtenTensorHandle tensor, bool transposed, int64_t& rows, int64_t& columns) {
  void* data;
  int64_t *sizes, *strides;
  aoti_torch_get_data_ptr(tensor, &data);
  aoti_torch_get_sizes(tensor, &sizes);
  aoti_torch_get_strides(tensor, &strides);
  rows = sizes[transposed], columns = sizes[!transposed];
  return {static_cast<float*>(data), strides[transposed], strides[!transposed]};
}

}  // namespace

// The time of all products so far, for the profile.
extern "C" {
int64_t ding_like_matmul_nanoseconds = 0;
}

// The operator ding_like::matmul_small, under the name by which AOTInductor calls it.
extern "C" AOTITorchError aoti_torch_cpu_matmul_small(
    AtenTensorHandle left, AtenTensorHandle right, AtenTensorHandle* bias, int32_t transpose_left, int32_t transpose_right,
    AtenTensorHandle* result) {
  int64_t m, n, k;
  const Matrix a = view(left, transpose_left, m, k), b = view(right, transpose_right, k, n);
  Matrix start = {nullptr, 0, 1};
  if (bias) {
    aoti_torch_get_data_ptr(*bias, reinterpret_cast<void**>(&start.data));
    aoti_torch_get_stride(*bias, 0, &start.column_stride);
  }
  const int64_t sizes[] = {m, n}, strides[] = {n, 1};
  if (const AOTITorchError error =
          aoti_torch_empty_strided(2, sizes, strides, aoti_torch_dtype_float32(), aoti_torch_device_type_cpu(), 0, result))
    return error;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point began = Clock::now();
  multiply(a, b, start, view(*result, false, m, n), m, n, k);
  ding_like_matmul_nanoseconds += std::chrono::nanoseconds(Clock::now() - began).count();
  return AOTI_TORCH_SUCCESS;
}
