/* Float32 matrix products for the sizes of RL networks. Compiled after prelude.h.
 *
 * At these sizes BLAS spends much of its time on dispatch and copying. The order of each sum depends only on the sizes
 * and strides, so results are repeatable.
 */

#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#pragma GCC optimize("fp-contract=fast", "no-tree-vectorize", "no-tree-loop-distribute-patterns")
#define UNROLLED _Pragma("GCC unroll 8")
#endif

/* A tile of ROWS x VECTORS sums, and their operands, fill the registers. A quad is four neighbouring lanes. */
#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 4 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__), f(4, __VA_ARGS__), f(8, __VA_ARGS__), f(12, __VA_ARGS__)
#elif defined(__AVX__)
enum { LANES = 8, VECTORS = 2 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__), f(4, __VA_ARGS__)
#else
#if defined(__aarch64__)
enum { LANES = 4, VECTORS = 4 };
#else
enum { LANES = 4, VECTORS = 2 };
#endif
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__)
#endif
enum { ROWS = 6, PANEL = LANES * VECTORS, DEPTH = 256 };

typedef f32 Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef f32 Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef i32 Lanes __attribute__((vector_size(4 * LANES)));

typedef struct {
  f32 *data;
  i64 row, column; /* Strides. */
} Matrix;

/* out = start + left @ right, of m x k and k x n. */
typedef struct {
  Matrix left, right, start, out;
  i64 m, n, k;
} Product;

#define AT(matrix, i, j) ((matrix).data + (i) * (matrix).row + (j) * (matrix).column)

INLINE Matrix transposed(Matrix x) { return (Matrix){x.data, x.column, x.row}; }
INLINE i64 least(i64 x, i64 y) { return x < y ? x : y; }

#define PICK(q, a, b, c, d) q + a, q + b, q + c, q + d
#if defined(__clang__)
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, EACH_QUAD(PICK, __VA_ARGS__))
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (Lanes){EACH_QUAD(PICK, __VA_ARGS__)})
#endif

/* Transposes the 4 x 4 block that each quad of four vectors forms. */
INLINE void transpose_quads(Vector *x) {
  const Vector low01 = SHUFFLE(x[0], x[1], 0, LANES, 1, LANES + 1), high01 = SHUFFLE(x[0], x[1], 2, LANES + 2, 3, LANES + 3);
  const Vector low23 = SHUFFLE(x[2], x[3], 0, LANES, 1, LANES + 1), high23 = SHUFFLE(x[2], x[3], 2, LANES + 2, 3, LANES + 3);
  x[0] = SHUFFLE(low01, low23, 0, 1, LANES, LANES + 1), x[1] = SHUFFLE(low01, low23, 2, 3, LANES + 2, LANES + 3);
  x[2] = SHUFFLE(high01, high23, 0, 1, LANES, LANES + 1), x[3] = SHUFFLE(high01, high23, 2, 3, LANES + 2, LANES + 3);
}

INLINE Quad quad_of(Vector x, int q) { return (Quad){x[4 * q], x[4 * q + 1], x[4 * q + 2], x[4 * q + 3]}; }

/* Copies depth x width of x into rows of whole vectors, PANEL apart. */
static void pack(Matrix x, i64 depth, i64 width, f32 *panel) {
  if (x.column == 1 && width == PANEL) {
    for (i64 k = 0; k < depth; k++)
      UNROLLED for (int v = 0; v < VECTORS; v++) ((Vector *)panel)[k * VECTORS + v] = ((Vector *)(x.data + k * x.row))[v];
    return;
  }
  if (width % LANES)
    for (i64 k = 0; k < depth; k++) ((Vector *)panel)[k * VECTORS + width / LANES] = (Vector){0};
  const i64 whole_depth = x.row == 1 ? depth / LANES * LANES : 0, whole_width = width / 4 * 4;
  for (i64 j = 0; j < whole_width; j += 4)
    for (i64 k = 0; k < whole_depth; k += LANES) {
      Vector block[4];
      UNROLLED for (int i = 0; i < 4; i++) block[i] = *(Vector *)(x.data + (j + i) * x.column + k);
      transpose_quads(block);
      UNROLLED for (int q = 0; q < LANES / 4; q++)
        UNROLLED for (int i = 0; i < 4; i++) *(Quad *)(panel + (k + 4 * q + i) * PANEL + j) = quad_of(block[i], q);
    }
  for (i64 j = 0; j < width; j++)
    for (i64 k = j < whole_width ? whole_depth : 0; k < depth; k++) panel[k * PANEL + j] = *AT(x, k, j);
}

/* Rows `from` to `to` of a product that is `vectors` wide, `rows` at a time. Right, start and out have whole rows. */
INLINE void tiles(const Product *product, i64 from, i64 to, const int rows, const int vectors) {
  const Product p = *product;
  for (i64 i = from; i < to; i += rows) {
    Vector sums[ROWS][VECTORS];
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = ((Vector *)(p.start.data + (i + r) * p.start.row))[v];
    const f32 *left = p.left.data + i * p.left.row, *right = p.right.data;
    for (i64 k = p.k; k; k--, left += p.left.column, right += p.right.row)
      UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += left[r * p.left.row] * ((const Vector *)right)[v];
    UNROLLED for (int r = 0; r < rows; r++)
      UNROLLED for (int v = 0; v < vectors; v++) ((Vector *)(p.out.data + (i + r) * p.out.row))[v] = sums[r][v];
  }
}

INLINE void all_tiles(const Product *p, const int vectors) {
  const i64 sixes = p->m < 6 ? 0 : p->m / 6 * 6 - (p->m % 6 == 2) * 6, fours = sixes + (p->m - sixes) / 4 * 4;
  tiles(p, 0, sixes, 6, vectors);
  tiles(p, sixes, fours, 4, vectors);
  tiles(p, fours, p->m, 1, vectors);
}

static __attribute__((noinline)) void wide_panel(const Product *p) { all_tiles(p, VECTORS); }
static __attribute__((noinline)) void narrow_panel(const Product *p) { all_tiles(p, 1); }

static const Vector zeros[VECTORS];

/* The same for any start and out, through a small block. */
static void ragged_panel(const Product *p, void (*run)(const Product *)) {
  enum { HEIGHT = 4 * ROWS };
  f32 block[HEIGHT * PANEL];
  Product part = *p;
  part.start = (Matrix){(f32 *)zeros, 0, 1}, part.out = (Matrix){block, PANEL, 1};
  for (i64 i = 0; i < p->m; i += HEIGHT) {
    part.left.data = AT(p->left, i, 0), part.m = least(HEIGHT, p->m - i);
    run(&part);
    for (i64 r = 0; r < part.m; r++)
      for (i64 j = 0; j < p->n; j++) *AT(p->out, i + r, j) = *AT(p->start, i + r, j) + block[r * PANEL + j];
  }
}

static void by_panels(const Product *p) {
  f32 panel[DEPTH * PANEL] __attribute__((aligned(64)));
  Product part = *p;
  for (i64 k = 0; k < p->k; k += DEPTH)
    for (i64 j = 0; j < p->n; j += part.n) {
      const int wide = p->n - j > PANEL - LANES, width = wide ? PANEL : LANES;
      part.k = least(DEPTH, p->k - k), part.n = least(width, p->n - j);
      part.left.data = AT(p->left, 0, k), part.out.data = AT(p->out, 0, j);
      part.right = p->right, part.right.data = AT(p->right, k, j);
      part.start = k ? p->out : p->start, part.start.data = AT(part.start, 0, j);
      if (part.start.data == (f32 *)zeros) part.start.column = 1;
      /* Rows far apart fall into a few sets of the cache, and would push one another out. */
      if (part.right.column != 1 || part.n < width || (part.right.row >= 128 && p->m >= 32)) {
        pack(part.right, part.k, part.n, panel);
        part.right = (Matrix){panel, PANEL, 1};
      }
      void (*const run)(const Product *) = wide ? wide_panel : narrow_panel;
      if (part.n == width && part.start.column == 1 && part.out.column == 1) run(&part);
      else ragged_panel(&part, run);
    }
}

static void multiply(Product p) {
  if (p.n < LANES / 2 + 1 && p.m > p.n) /* Vectors run along the columns, so a narrow result is made transposed. */
    p = (Product){transposed(p.right), transposed(p.left), transposed(p.start), transposed(p.out), p.n, p.m, p.k};
  by_panels(&p);
}

/* For the profile: while `matmul_timing` is set, the ticks of all products add up. */
EXPORT int matmul_timing = 0;
EXPORT i64 matmul_ticks = 0;

EXPORT i64 ticks(void) {
  i64 now = 0;
#if defined(__x86_64__)
  now = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(now));
#endif
  return now;
}

/* out = bias + left @ right. a[0] holds batch, m, n and k, then the batch, row and column strides of a[1] to a[4]:
 * left, right, bias (or NULL) and out, which overlaps none of the others. */
EXPORT int matmul(void *const *a) {
  const i64 *sizes = a[0], began = matmul_timing ? ticks() : 0;
  for (i64 b = 0; b < sizes[0]; b++) {
    Matrix x[4];
    UNROLLED for (int i = 0; i < 4; i++) {
      const i64 *strides = sizes + 4 + 3 * i;
      x[i] = a[1 + i] ? (Matrix){(f32 *)a[1 + i] + b * strides[0], strides[1], strides[2]} : (Matrix){(f32 *)zeros, 0, 0};
    }
    multiply((Product){x[0], x[1], x[2], x[3], sizes[1], sizes[2], sizes[3]});
  }
  if (began) matmul_ticks += ticks() - began;
  return 0;
}
