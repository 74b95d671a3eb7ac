/* Float32 matrix products for the sizes of RL networks. Compiled after prelude.h.
 *
 * At these sizes BLAS spends much of its time on dispatch and copying. The order of each sum depends on the sizes and
 * strides, and not on addresses or the number of threads, so results are repeatable.
 */

/* Every `sum += x * y` here is one fused instruction. */
#if defined(__clang__)
#pragma STDC FP_CONTRACT ON
#define UNROLLED _Pragma("clang loop unroll(full)")
#else /* Tiles are a tenth slower at -O1. The passes that are switched off only take time, or spill their pointers. */
#pragma GCC optimize("O2", "fp-contract=fast", "no-tree-vectorize", "no-ivopts", "no-tree-loop-distribute-patterns")
#pragma GCC optimize("no-schedule-insns2")
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define APART static __attribute__((noinline))

/* A tile of 6 x VECTORS sums, and their operands, fill the registers. A quad is four neighbouring lanes. */
#if defined(__AVX512F__)
enum { LANES = 16, VECTORS = 4 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__), f(4, __VA_ARGS__), f(8, __VA_ARGS__), f(12, __VA_ARGS__)
#elif defined(__AVX__)
enum { LANES = 8, VECTORS = 2 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__), f(4, __VA_ARGS__)
#elif defined(__aarch64__)
enum { LANES = 4, VECTORS = 4 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__)
#else
enum { LANES = 4, VECTORS = 2 };
#define EACH_QUAD(f, ...) f(0, __VA_ARGS__)
#endif

enum {
  PANEL = VECTORS * LANES,        /* The columns of a tile. */
  STRIP = 8 * LANES,              /* Those of a tile of one row, which needs eight sums to keep the processor busy. */
  DEPTH = PANEL > 16 ? 256 : 512, /* A panel this deep stays in the inner caches. */
  CROWDED = 8192,                 /* Rows spread over more floats fall into few sets of the cache, and evict others. */
  SHALLOW = 128,                  /* The depth for a wide left side that is transposed, whose lines do the same. */
  FEW_ROWS = 6,                   /* Up to here, dot products cost less than transposing the right side. */
  DOT_DEPTH = 1024,               /* The longest row that is copied for them. */
  SHARED_WORK = 1 << 22,          /* With fewer multiplications, waking threads costs more than it saves. */
};

typedef f32 Vector __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef f32 Quad __attribute__((vector_size(16), aligned(4), may_alias));
typedef i32 Lanes __attribute__((vector_size(4 * LANES)));

typedef struct {
  f32 *data;
  i64 row, column; /* Strides. */
} Matrix;

/* out = start + left @ right, of m x k and k x n, but 0 where the gate is 0 or less. */
typedef struct {
  Matrix left, right, start, out;
  i64 m, n, k;
  const f32 *gate; /* With the strides of out. NULL, or out itself for a ReLU, or for its gradient its result. */
} Product;

#define AT(matrix, i, j) ((matrix).data + (i) * (matrix).row + (j) * (matrix).column)

static f32 zeros[STRIP];

INLINE Matrix transposed(Matrix x) { return (Matrix){x.data, x.column, x.row}; }
INLINE i64 least(i64 x, i64 y) { return x < y ? x : y; }
INLINE Quad quad_of(Vector x, int q) { return ((union { Vector whole; Quad quads[LANES / 4]; }){x}).quads[q]; }
INLINE Quad load_quad(const f32 *x, i64 stride) { return (Quad){x[0], x[stride], x[2 * stride], x[3 * stride]}; }
INLINE Vector gated(Vector x, Vector gate) { return (Vector)((Lanes)x & ~(gate <= 0)); }

/* Shuffles within each quad: lanes h and h + 1 of x and y, either alternating or side by side. */
#define PICK(q, a, b, c, d) q + a, q + b, q + c, q + d
#if defined(__clang__)
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, EACH_QUAD(PICK, __VA_ARGS__))
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (Lanes){EACH_QUAD(PICK, __VA_ARGS__)})
#endif
#define ZIP(x, y, h) SHUFFLE(x, y, h, LANES + h, h + 1, LANES + h + 1)
#define JOIN(x, y, h) SHUFFLE(x, y, h, h + 1, LANES + h, LANES + h + 1)

/* The sum of the lanes of each of four vectors. */
INLINE Quad totals(const Vector *x) {
  const Vector first = ZIP(x[0], x[1], 0) + ZIP(x[0], x[1], 2), last = ZIP(x[2], x[3], 0) + ZIP(x[2], x[3], 2);
  const Vector all = JOIN(first, last, 0) + JOIN(first, last, 2);
  Quad total = quad_of(all, 0);
  UNROLLED for (int q = 1; q < LANES / 4; q++) total += quad_of(all, q);
  return total;
}

/* Turns four rows of one vector, `stride` apart, into four columns of a panel. */
INLINE void transpose(const f32 *from, i64 stride, f32 *to) {
  Vector x[4];
  UNROLLED for (int i = 0; i < 4; i++) x[i] = *(const Vector *)(from + i * stride);
  const Vector a = ZIP(x[0], x[1], 0), b = ZIP(x[2], x[3], 0), c = ZIP(x[0], x[1], 2), d = ZIP(x[2], x[3], 2);
  x[0] = JOIN(a, b, 0), x[1] = JOIN(a, b, 2), x[2] = JOIN(c, d, 0), x[3] = JOIN(c, d, 2);
  UNROLLED for (int i = 0; i < LANES; i++) *(Quad *)(to + i * PANEL) = quad_of(x[i % 4], i / 4);
}

/* Copies the right side into rows of whole vectors, PANEL apart. */
APART void pack(const Product *p, f32 *panel) {
  const Matrix x = p->right;
  const i64 depth = p->k, width = p->n, quads = width / 4 * 4;
  if (x.column == 1 && width == PANEL) {
    for (i64 k = 0; k < depth; k++)
      UNROLLED for (int j = 0; j < PANEL; j += LANES)
        *(Vector *)(panel + k * PANEL + j) = *(Vector *)(x.data + k * x.row + j);
    return;
  }
  const i64 turned = x.row == 1 ? depth / LANES * LANES : 0;
  if (width % LANES)
    for (i64 k = 0; k < depth; k++) ((Vector *)(panel + k * PANEL))[width / LANES] = (Vector){0};
  for (i64 j = 0; j < quads; j += 4) {
    for (i64 k = 0; k < turned; k += LANES) transpose(x.data + j * x.column + k, x.column, panel + k * PANEL + j);
    for (i64 k = turned; k < depth; k++) *(Quad *)(panel + k * PANEL + j) = load_quad(AT(x, k, j), x.column);
  }
  for (i64 j = quads; j < width; j++)
    for (i64 k = 0; k < depth; k++) panel[k * PANEL + j] = *AT(x, k, j);
}

/* Rows `from` to `to` of a product that is `vectors` wide, `rows` at a time. Right, start and out have whole rows. */
INLINE void tiles(const Product *product, i64 from, i64 to, const int rows, const int vectors) {
  const Product p = *product;
  for (i64 i = from; i < to; i += rows) {
    Vector sums[6][STRIP / LANES];
    const f32 *start = p.start.data + i * p.start.row, *left = p.left.data + i * p.left.row, *right = p.right.data;
    f32 *out = p.out.data + i * p.out.row;
    /* Written as plain copies, the first and last loops make clang call memcpy and keep the sums in memory. */
    UNROLLED for (int r = 0; r < rows; r++, start += p.start.row)
      UNROLLED for (int v = 0; v < STRIP / LANES; v++)
        if (v < vectors) sums[r][v] = ((const Vector *)start)[v];
    for (i64 k = p.k; k; k--, left += p.left.column, right += p.right.row)
      UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += left[r * p.left.row] * ((const Vector *)right)[v];
    if (p.gate == p.out.data)
      UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = gated(sums[r][v], sums[r][v]);
    else if (p.gate)
      UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++)
          sums[r][v] = gated(sums[r][v], ((const Vector *)(p.gate + (i + r) * p.out.row))[v]);
    UNROLLED for (int r = 0; r < rows; r++, out += p.out.row)
      UNROLLED for (int v = 0; v < STRIP / LANES; v++)
        if (v < vectors) ((Vector *)out)[v] = sums[r][v];
  }
}

/* Single rows are slow, so eight are taken as two fours. */
INLINE void all_tiles(const Product *p, const int vectors) {
  const i64 sixes = p->m < 6 ? 0 : p->m / 6 * 6 - (p->m % 6 / 2 == 1) * 6, fours = sixes + (p->m - sixes) / 4 * 4;
  tiles(p, 0, sixes, 6, vectors);
  tiles(p, sixes, fours, 4, vectors);
  tiles(p, fours, p->m, 1, vectors);
}

typedef void Kernel(const Product *);
APART void strip_kernel(const Product *p) { tiles(p, 0, p->m, 1, STRIP / LANES); }
APART void panel_kernel(const Product *p) { all_tiles(p, VECTORS); }
APART void vector_kernel(const Product *p) { all_tiles(p, 1); }

/* For results that were not gated in their registers. */
APART void apply_gate(const Product *product) {
  const Product p = *product;
  for (i64 i = 0; i < p.m; i++)
    for (i64 j = 0, at = i * p.out.row; j < p.n; j++, at += p.out.column)
      p.out.data[at] = from_bits(bits_of(p.out.data[at]) & -(u32)!(p.gate[at] <= 0));
}

/* Runs a kernel whose start or out does not have whole rows, through a small block. */
APART void run_ragged(Kernel *kernel, const Product *product) {
  enum { HEIGHT = 24 };
  f32 block[HEIGHT * STRIP] __attribute__((aligned(64)));
  const Product p = *product;
  Product part = {p.left, p.right, {zeros, 0, 1}, {block, STRIP, 1}, 0, p.n, p.k};
  const i64 quads = p.start.column == 1 && p.out.column == 1 ? p.n / 4 * 4 : 0;
  for (i64 i = 0; i < p.m; i += HEIGHT) {
    part.left.data = AT(p.left, i, 0), part.m = least(HEIGHT, p.m - i);
    kernel(&part);
    for (i64 r = 0; r < part.m; r++) {
      const f32 *start = AT(p.start, i + r, 0), *sums = block + r * STRIP;
      f32 *out = AT(p.out, i + r, 0);
      for (i64 j = 0; j < quads; j += 4) *(Quad *)(out + j) = *(const Quad *)(start + j) + *(const Quad *)(sums + j);
      for (i64 j = quads; j < p.n; j++) out[j * p.out.column] = start[j * p.start.column] + sums[j];
    }
  }
  if (p.gate) apply_gate(product);
}

/* Columns `from` to `to`, with vectors along the rows of right and out. */
APART void by_tiles(const Product *p, i64 from, i64 to) {
  f32 panel[DEPTH * PANEL] __attribute__((aligned(64)));
  const int thin = (p->m < 4 || p->k < 3) && p->right.column == 1;
  const i64 depth = !thin && p->left.column >= 256 ? SHALLOW : DEPTH;
  for (i64 k = 0; k < p->k; k += depth)
    for (i64 j = from, width; j < to; j += width) {
      width = thin && to - j >= STRIP ? STRIP : to - j > PANEL - LANES ? PANEL : LANES;
      Product part = {p->left, p->right, k ? p->out : p->start, p->out, p->m};
      part.n = least(width, to - j), part.k = least(depth, p->k - k);
      part.left.data = AT(p->left, 0, k), part.right.data = AT(p->right, k, j);
      part.start.data = AT(part.start, 0, j), part.out.data = AT(p->out, 0, j);
      if (p->gate && k + depth >= p->k) part.gate = p->gate + j * p->out.column;
      if (part.start.data == zeros) part.start.column = 1; /* No bias: a whole row of zeros. */
      if (part.right.column != 1 || part.n < width || (!thin && p->m >= 32 && part.k * part.right.row > CROWDED)) {
        pack(&part, panel);
        part.right = (Matrix){panel, PANEL, 1};
      }
      Kernel *const kernel = width == STRIP ? strip_kernel : width == PANEL ? panel_kernel : vector_kernel;
      if (part.n == width && part.start.column == 1 && part.out.column == 1) kernel(&part);
      else run_ragged(kernel, &part);
    }
}

/* Rows i to i + rows of a product whose two sides both lie along k, four columns at a time. */
INLINE void dots(const Product *product, i64 i, const int rows) {
  const Product p = *product;
  const f32 *left = p.left.data + i * p.left.row;
  const i64 whole = p.k / LANES * LANES;
  for (i64 next = 0; next < p.n; next += 4) {
    const i64 j = least(next, p.n - 4); /* The last four may overlap those before. */
    const f32 *right = p.right.data + j * p.right.column;
    Vector sums[2][4] = {{{0}}};
    for (const f32 *x = left, *y = right; x < left + whole; x += LANES, y += LANES)
      UNROLLED for (int c = 0; c < 4; c++)
        UNROLLED for (int r = 0; r < rows; r++)
          sums[r][c] += *(const Vector *)(x + r * p.left.row) * *(const Vector *)(y + c * p.right.column);
    UNROLLED for (int r = 0; r < rows; r++) {
      Quad total = load_quad(AT(p.start, i + r, j), p.start.column) + totals(sums[r]);
      for (i64 k = whole; k < p.k; k++) total += left[r * p.left.row + k] * load_quad(right + k, p.right.column);
      UNROLLED for (int c = 0; c < 4; c++) *AT(p.out, i + r, j + c) = total[c];
    }
  }
}

APART void by_dots(Product *p) {
  f32 rows[FEW_ROWS * DOT_DEPTH] __attribute__((aligned(64)));
  if (p->left.column != 1) {
    for (i64 i = 0; i < p->m; i++)
      for (i64 k = 0; k < p->k; k++) rows[i * p->k + k] = *AT(p->left, i, k);
    p->left = (Matrix){rows, p->k, 1};
  }
  for (i64 i = 0; i + 1 < p->m; i += 2) dots(p, i, 2);
  if (p->m % 2) dots(p, p->m - 1, 1);
  if (p->gate) apply_gate(p);
}

/* The processor's clock. */
EXPORT i64 ticks(void) {
  i64 now = 0;
#if defined(__x86_64__)
  now = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  __asm__ volatile("mrs %0, cntvct_el0" : "=r"(now));
#endif
  return now;
}

/* Large products borrow torch's threads, if its OpenMP library is in the process. */
#if defined(__ELF__)
__attribute__((weak)) void GOMP_parallel(void (*)(void *), void *, unsigned threads, unsigned flags);
__attribute__((weak)) int omp_get_thread_num(void), omp_get_num_threads(void);

typedef struct {
  const Product *product;
  i64 ticks_alone; /* What one thread would have taken, judging by the first. */
} Shared;

static void own_share(void *data) {
  Shared *shared = data;
  const i64 n = shared->product->n, threads = omp_get_num_threads(), share = ((n - 1) / PANEL / threads + 1) * PANEL;
  const i64 from = omp_get_thread_num() * share, began = ticks();
  by_tiles(shared->product, from, least(from + share, n));
  if (from == 0) shared->ticks_alone = (ticks() - began) * threads;
}

/* On a busy machine, waiting for a thread that has no core takes many times as long as the product. After such a wait
 * we work alone for a while, which changes no result. */
static int by_threads(const Product *p) {
  static volatile i64 alone_until;
  if (!GOMP_parallel || p->m * p->n * p->k < SHARED_WORK) return 0;
  const i64 began = ticks();
  if (began < alone_until) return 0;
  Shared shared = {p, 0};
  GOMP_parallel(own_share, &shared, 0, 0);
  const i64 taken = ticks() - began;
  if (taken > 4 * shared.ticks_alone) alone_until = began + 32 * least(taken, 256 * shared.ticks_alone);
  return 1;
}
#else
static int by_threads(const Product *p) { return 0; }
#endif

/* Whether vectors along the rows of the result would be so empty that it is better made transposed. */
INLINE int is_narrow(const Product *p) {
  const int deep = p->k >= 32, needs_no_copy = p->left.row == 1;
  return p->n <= LANES / 2 || (deep && p->n % LANES && p->n <= (needs_no_copy ? 4 * LANES : FEW_ROWS));
}

INLINE void multiply(Product p) {
  if (p.m > p.n && is_narrow(&p))
    p = (Product){transposed(p.right), transposed(p.left), transposed(p.start), transposed(p.out),
                  p.n, p.m, p.k, p.gate};
  const int along_k = p.right.row == 1 && p.k >= LANES && (p.left.column == 1 || p.k <= DOT_DEPTH);
  if (along_k && p.m <= FEW_ROWS && p.n >= 4) by_dots(&p);
  else if (!by_threads(&p)) by_tiles(&p, 0, p.n);
}

/* For the profile: while `matmul_timing` is set, the ticks of all products add up. */
EXPORT int matmul_timing = 0;
EXPORT i64 matmul_ticks = 0;

/* out = bias + left @ right. a[0] holds batch, m, n and k, then the batch, row and column strides of a[1] to a[4]:
 * left, right, bias (or NULL) and out, which overlaps none of the others. a[5] is the gate. */
EXPORT int matmul(void *const *a) {
  const i64 *sizes = a[0], began = matmul_timing ? ticks() : 0;
  for (i64 b = 0; b < sizes[0]; b++) {
    Matrix x[4];
    UNROLLED for (int i = 0; i < 4; i++) {
      const i64 *strides = sizes + 4 + 3 * i;
      x[i] = a[1 + i] ? (Matrix){(f32 *)a[1 + i] + b * strides[0], strides[1], strides[2]} : (Matrix){zeros, 0, 0};
    }
    const f32 *gate = a[5] ? (f32 *)a[5] + b * sizes[13] : 0;
    multiply((Product){x[0], x[1], x[2], x[3], sizes[1], sizes[2], sizes[3], gate});
  }
  if (began) matmul_ticks += ticks() - began;
  return 0;
}
