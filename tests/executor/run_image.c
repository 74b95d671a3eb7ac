/* Runs one step on an image of its memory, from standard input to standard output.
 *
 * The image holds the length of the table, the bytes of memory, the table and the memory. In the table a function is
 * its place in FUNCTIONS, and an address is an offset, or -1 for NULL.
 */
#include <stdio.h>
#include <stdlib.h>

typedef int Function(void *const *);
Function run_step, FUNCTIONS;

int main(void) {
  Function *const functions[] = {FUNCTIONS};
  long long sizes[2];
  if (fread(sizes, 8, 2, stdin) != 2) return 2;
  long long *table = calloc(sizes[0] + 1, 8);
  char *memory = aligned_alloc(64, sizes[1]);
  void **linked = calloc(sizes[0] + 1, 8);
  if (fread(table, 8, sizes[0], stdin) != sizes[0] || fread(memory, 1, sizes[1], stdin) != sizes[1]) return 2;
  for (long long at = 0; at < sizes[0]; at += 2 + table[at + 1]) {
    linked[at] = (void *)functions[table[at]], linked[at + 1] = (void *)table[at + 1];
    for (long long i = at + 2; i < at + 2 + table[at + 1]; i++) linked[i] = table[i] < 0 ? NULL : memory + table[i];
  }
  return run_step(linked) || fwrite(memory, 1, sizes[1], stdout) != sizes[1];
}
