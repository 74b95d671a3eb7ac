/* Functions for Python that do the small copies and comparisons around each step. It follows prelude.h.
 *
 * No header is needed: extension.py hands over the few functions of Python's stable ABI that are used here, and the
 * two structures are the beginnings of NumPy 2's public ones.
 */

typedef struct {
  i64 references;
  const void *type;
} Object;

typedef struct {
  Object head;
  const void *scalar_type;
  char kind, code, byte_order, unused;
  int number;
  i64 flags, item_bytes;
} Dtype;

typedef struct {
  Object head;
  char *data;
  int ndim;
  const i64 *shape, *strides;
  const Object *base;
  const Dtype *dtype;
  int flags;
} Array;

enum { CONTIGUOUS_AND_ALIGNED = 0x101, WRITEABLE = 0x400 };

/* In the order of `_API` and `_OBJECTS` in extension.py. */
EXPORT struct {
  i64 (*size)(Object *);
  Object *(*tuple_item)(Object *, i64), *(*list_item)(Object *, i64), *(*dict_item)(Object *, Object *);
  int (*dict_next)(Object *, i64 *, Object **, Object **);
  int (*set_item)(Object *, Object *, Object *), (*set_attribute)(Object *, Object *, Object *);
  Object *(*call)(Object *, ...), *(*tuple_of)(i64, ...), *(*integer)(i64), *(*boolean)(long);
  i64 (*as_integer)(Object *);
  f64 (*as_float)(Object *);
  void (*release)(Object *), *(*leave_python)(void), (*enter_python)(void *);
  int (*is_subtype)(const void *, const void *);
  Object *array, *tuple, *dict, *float_, *float64, *false_, *numpy_false, *ellipsis, *call_name, *step_name;
  Object *float64_dtype;
} py = {0};

/* Returns the object as an array if it is a dense one of numbers, and else NULL. */
static Array *dense(Object *object) {
  Array *array = (Array *)object;
  if (object->type != py.array || (array->flags & CONTIGUOUS_AND_ALIGNED) != CONTIGUOUS_AND_ALIGNED) return 0;
  const char kind = array->dtype->kind;
  return kind == 'f' || kind == 'i' || kind == 'b' || kind == 'u' ? array : 0;
}

/* Returns the bytes of one item of `a` after `skip_a` axes, or -1 unless `b` has such items after `skip_b`. */
static i64 common_bytes(const Array *a, int skip_a, const Array *b, int skip_b) {
  if (!a || !b || a->dtype != b->dtype || a->ndim < skip_a || a->ndim - skip_a != b->ndim - skip_b) return -1;
  i64 bytes = a->dtype->item_bytes;
  for (int axis = skip_a; axis < a->ndim; bytes *= a->shape[axis++])
    if (a->shape[axis] != b->shape[axis - skip_a + skip_b]) return -1;
  return bytes;
}

/* address(array): where its data begins. */
EXPORT Object *address(Object *self, Object *const *a, i64 count) { return py.integer((i64)((Array *)a[0])->data); }

/* call(function, first, second): calls native code with two integers or addresses, while other threads may run. */
EXPORT Object *call(Object *self, Object *const *a, i64 count) {
  int (*function)(i64, i64) = (int (*)(i64, i64))py.as_integer(a[0]);
  const i64 first = py.as_integer(a[1]), second = py.as_integer(a[2]);
  void *thread = py.leave_python();
  const int result = function(first, second);
  py.enter_python(thread);
  return py.integer(result);
}

/* Assigns the leaves of `tree` to the arrays from `*next` on. Returns 0 after an error. */
static int assign_leaves(Object *arrays, i64 *next, Object *tree) {
  if (tree->type != py.array && py.is_subtype(tree->type, py.dict)) {
    Object *key, *branch;
    for (i64 place = 0; py.dict_next(tree, &place, &key, &branch);)
      if (!assign_leaves(arrays, next, branch)) return 0;
    return 1;
  }
  Object *array = py.list_item(arrays, (*next)++);
  if (!array) return 0;
  const i64 bytes = common_bytes(dense(array), 0, dense(tree), 0);
  if (bytes < 0) return !py.set_item(array, py.ellipsis, tree);
  __builtin_memmove(((Array *)array)->data, ((Array *)tree)->data, bytes);
  return 1;
}

/* assign(arrays, trees): `array[...] = leaf` for a list of arrays and the leaves of a tuple of trees. */
EXPORT Object *assign(Object *self, Object *const *a, i64 count) {
  for (i64 i = 0, next = 0, trees = py.size(a[1]); i < trees; i++) {
    Object *tree = py.tuple_item(a[1], i);
    if (!tree || !assign_leaves(a[0], &next, tree)) return 0;
  }
  return py.boolean(1);
}

typedef struct {
  i64 start, stride, count;
  int writes; /* If not, the rows are only checked. */
} Places;

static int put(Object *column, Object *rows, const Places *p) {
  if (column->type != rows->type) return 0;
  if (column->type == py.tuple || column->type == py.dict) {
    const i64 size = py.size(column);
    Object *key, *branch, *new_rows;
    if (size != py.size(rows)) return 0;
    if (column->type == py.dict) {
      for (i64 place = 0; py.dict_next(column, &place, &key, &branch);)
        if (!(new_rows = py.dict_item(rows, key)) || !put(branch, new_rows, p)) return 0;
    } else {
      for (i64 i = 0; i < size; i++)
        if (!put(py.tuple_item(column, i), py.tuple_item(rows, i), p)) return 0;
    }
    return 1;
  }
  const Array *to = dense(column), *from = dense(rows);
  const i64 bytes = common_bytes(to, 1, from, 1), last = p->start + (p->count - 1) * p->stride;
  if (bytes < 0 || !(to->flags & WRITEABLE) || from->shape[0] != p->count || last >= to->shape[0]) return 0;
  if (p->writes && p->stride == 1) __builtin_memmove(to->data + p->start * bytes, from->data, p->count * bytes);
  else if (p->writes)
    for (i64 row = 0; row < p->count; row++)
      __builtin_memmove(to->data + (p->start + row * p->stride) * bytes, from->data + row * bytes, bytes);
  return 1;
}

/* put_rows(columns, rows, start, stride, count): see extension.py. */
EXPORT Object *put_rows(Object *self, Object *const *a, i64 count) {
  Places p = {py.as_integer(a[2]), py.as_integer(a[3]), py.as_integer(a[4]), 0};
  const int fits = p.start >= 0 && p.stride > 0 && put(a[0], a[1], &p);
  p.writes = 1;
  return py.boolean(fits && put(a[0], a[1], &p));
}

/* words_match(indices, words): whether each word of memory is as it was. None is read after one that is not. */
EXPORT Object *words_match(Object *self, Object *const *a, i64 count) {
  const Array *indices = (Array *)a[0];
  const i64 *index = (i64 *)indices->data, *seen = (i64 *)((Array *)a[1])->data, words = indices->shape[0];
  i64 i = 0;
  while (i < words && *(volatile i64 *)(8 * index[i] + 8) == seen[i]) i++;
  return py.boolean(i == words);
}

static int is_false(const Object *flag) { return flag == py.false_ || flag == py.numpy_false; }

/* Writes one observation into a row. Returns 0 unless it fits and is finite. Floats are stored as float32. */
static int observe(const Array *rows, i64 row, const Array *obs) {
  if (!rows || !obs) return 0;
  const int is_float = rows->dtype->kind == 'f', is_wide = is_float && (Object *)obs->dtype == py.float64_dtype;
  Array stored = *obs;
  if (is_wide) stored.dtype = rows->dtype;
  const i64 bytes = common_bytes(rows, 1, &stored, 0);
  if (bytes < 0 || (is_float && rows->dtype->item_bytes != 4)) return 0;
  char *to = rows->data + row * bytes;
  if (!is_wide) __builtin_memcpy(to, obs->data, bytes);
  u32 bad = 0;
  for (i64 i = 0; is_wide && i < bytes / 4; i++) ((f32 *)to)[i] = (f32)((const f64 *)obs->data)[i];
  for (i64 i = 0; is_float && i < bytes / 4; i++) bad |= (((const u32 *)to)[i] & 0x7f800000) == 0x7f800000;
  return !bad;
}

/* Calls `function` with one or three arguments, for its effect. Returns 0 if it raised. */
static int apply(Object *function, Object *first, Object *second, Object *third) {
  Object *result = py.call(function, first, second, third, (Object *)0);
  py.release(result);
  return result != 0;
}

/* step_envs(envs, actions, watchdog, store, step, lengths, returns, largest_reward)
 *
 * The loop of `EnvManager._step`. Each env is a tuple: its index, its `step`, its log's `record`, and that log's limit.
 * A step that ends no episode and has a finite observation and reward of the usual types is stored here. Any other
 * goes to `store(step, index, result)`. Returns whether none did. */
EXPORT Object *step_envs(Object *self, Object *const *a, i64 count) {
  Array *next_obs = dense(py.tuple_item(a[4], 0));
  f32 *rewards = (f32 *)((Array *)py.tuple_item(a[4], 1))->data;
  i32 *lengths = (i32 *)((Array *)a[5])->data;
  f64 *returns = (f64 *)((Array *)a[6])->data;
  const f64 largest = py.as_float(a[7]);
  int all_usual = 1;
  for (i64 place = 0, envs = py.size(a[0]); place < envs; place++) {
    Object *env = py.tuple_item(a[0], place), *index = py.tuple_item(env, 0);
    const i64 i = py.as_integer(index);
    Object *action = py.list_item(a[1], i);
    if (!action) return 0;
    if (lengths[i] < py.as_integer(py.tuple_item(env, 3)) && !apply(py.tuple_item(env, 2), action, 0, 0)) return 0;
    Object *call = py.tuple_of(2, index, py.step_name);
    const int is_watched = call && !py.set_attribute(a[2], py.call_name, call);
    py.release(call);
    Object *result = is_watched ? py.call(py.tuple_item(env, 1), action, (Object *)0) : 0;
    if (!result) return 0;
    int is_usual = result->type == py.tuple && py.size(result) == 5;
    if (is_usual) {
      Object *paid = py.tuple_item(result, 1);
      const f64 reward = paid->type == py.float_ || paid->type == py.float64 ? py.as_float(paid) : NOT_A_NUMBER;
      is_usual = is_false(py.tuple_item(result, 2)) && is_false(py.tuple_item(result, 3)) && -largest <= reward &&
                 reward <= largest && observe(next_obs, i, dense(py.tuple_item(result, 0)));
      if (is_usual) rewards[i] = (f32)reward, returns[i] += reward, lengths[i]++;
    }
    const int is_stored = is_usual || apply(a[3], a[4], index, result);
    py.release(result);
    if (!is_stored) return 0;
    all_usual &= is_usual;
  }
  return py.boolean(all_usual);
}
