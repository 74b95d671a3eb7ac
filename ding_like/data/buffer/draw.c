/* A uniform draw from a ring without holes: `uniform_slots` and `transitions` of sampling.py, to the bit. */

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef long long i64;

typedef struct {
  char *to;
  const char *from;
  i64 row_bytes;
  const i64 *slots; /* The first or the last of each window. */
} Column;

typedef struct {
  double (*next_double)(void *);
  void *stream;
  i64 rows, size, first_id, nstep;
  const float *powers; /* Gamma to the powers from 1 to nstep. */
  const int *successor;
  const float *rewards;
  const char *terminated; /* Of the batch; null if it does not end the discounting. */
  i64 *first, *last, *index;
  float *reward, *discount;
  i64 column_count;
  Column columns[];
} Plan;

#define GATHER(bytes) \
  for (i64 row = 0; row < rows; row++) __builtin_memcpy(c.to + row * (bytes), c.from + c.slots[row] * (bytes), bytes)

static void gather(const Column c, i64 rows) {
  /* A copy of a known size needs no call. */
  if (c.row_bytes == 1) GATHER(1);
  else if (c.row_bytes == 4) GATHER(4);
  else if (c.row_bytes == 8) GATHER(8);
  else if (c.row_bytes == 12) GATHER(12);
  else if (c.row_bytes == 16) GATHER(16);
  else GATHER(c.row_bytes);
}

EXPORT int draw(const Plan *p, i64 pushed) {
  i64 filled = pushed < p->size ? pushed : p->size, oldest = (pushed - filled) % p->size;
  for (i64 row = 0; row < p->rows; row++) {
    i64 slot = p->first[row] = (i64)(p->next_double(p->stream) * (double)filled);
    p->index[row] = p->first_id + pushed - filled + slot - oldest + (slot < oldest ? p->size : 0);
  }
  for (i64 row = 0; row < p->rows; row++) {
    i64 slot = p->first[row], steps = 1;
    float reward = p->rewards[slot];
    for (; steps < p->nstep && p->successor[slot] != slot; steps++) {
      slot = p->successor[slot];
      reward += p->powers[steps - 1] * p->rewards[slot];
    }
    p->last[row] = slot;
    p->reward[row] = reward;
    p->discount[row] = p->powers[steps - 1];
  }
  for (i64 i = 0; i < p->column_count; i++) gather(p->columns[i], p->rows);
  for (i64 row = 0; p->terminated && row < p->rows; row++)
    if (p->terminated[row]) p->discount[row] = 0;
  return 0;
}
