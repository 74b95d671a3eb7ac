/* Runs a step, or a loop of steps. It follows prelude.h.
 *
 * A step is a table: a function, the number of its addresses, those addresses, the next function, and so on to a zero.
 */

typedef int (*Function)(void *const *);

/* Returns 1 if a function failed. */
EXPORT int run_step(void *const *table) {
  for (; table[0]; table += 2 + (i64)table[1])
    if (((Function)table[0])(table + 2)) return 1;
  return 0;
}

/* Calls a[0], a function in Python. That clears the flag a[1] last of all, so no error or interruption is missed. */
EXPORT int call_python(void *const *a) {
  volatile int *failed = a[1];
  *failed = 1;
  ((void (*)(void))a[0])();
  return *failed;
}

/* A copy that is made at every step of a loop. Without an index it moves `bytes` at once, and else a row at a time. */
typedef struct {
  char *to;
  i64 to_stride;
  const char *from;
  i64 from_stride, bytes;
  const i64 *index; /* [steps, rows], into `length` rows that are `from_stride` apart. */
  i64 rows, length;
} Move;

static int move(const Move *m, i64 step) {
  if (!m->index) {
    __builtin_memcpy(m->to + step * m->to_stride, m->from + step * m->from_stride, m->bytes);
    return 0;
  }
  for (i64 row = 0; row < m->rows; row++) {
    i64 at = m->index[step * m->rows + row];
    if (at < 0) at += m->length;
    if (at < 0 || at >= m->length) return 1;
    char *to = m->to + row * m->bytes;
    const char *from = m->from + at * m->from_stride;
    /* A copy of a known size needs no call. */
    if (m->bytes == 4) __builtin_memcpy(to, from, 4);
    else if (m->bytes == 8) __builtin_memcpy(to, from, 8);
    else __builtin_memcpy(to, from, m->bytes);
  }
  return 0;
}

typedef struct {
  void *const *table;
  i64 moves_before, moves_after;
  const Move *moves;
  i64 limit_count;
  const f32 *scalars;
  const f64 *limits; /* NaN for a scalar that has none. */
} Scan;

/* Runs the steps from `first` up to `end`. Returns 0, or else how many steps have run in all when one broke a limit,
 * or -1 if one failed. */
EXPORT i64 run_scan(const Scan *scan, i64 first, i64 end) {
  for (i64 step = first; step < end; step++) {
    const Move *next = scan->moves;
    for (i64 i = 0; i < scan->moves_before; i++)
      if (move(next++, step)) return -1;
    if (run_step(scan->table)) return -1;
    for (i64 i = 0; i < scan->moves_after; i++) move(next++, step);
    for (i64 i = 0; i < scan->limit_count; i++)
      if (scan->limits[i] == scan->limits[i] && !(scan->scalars[i] <= scan->limits[i])) return step + 1;
  }
  return 0;
}

/* One step of a loop in which several scans take turns. */
typedef struct {
  const Scan *scan;
  i64 step;
} Turn;

/* As `run_scan`, but a failure gives minus the number of the turn, counted from 1. */
EXPORT i64 run_turns(const Turn *turns, i64 first, i64 end) {
  for (i64 at = first; at < end; at++) {
    i64 stopped = run_scan(turns[at].scan, turns[at].step, turns[at].step + 1);
    if (stopped) return stopped < 0 ? -(at + 1) : at + 1;
  }
  return 0;
}
