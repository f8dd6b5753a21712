// Four common ways to lose time on a CPU. -DTUNED mends each, and the output stays the same.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIDE = 2048, BYTES = 1 << 20, LETTERS = 150000, ROWS = 40000, THREADS = 2 };

static int grid[SIDE][SIDE];
static unsigned char bytes[BYTES], small[BYTES];
static char text[LETTERS + 1];
static unsigned hashes[ROWS];

static long sum_grid(void) {
  long sum = 0;
  for (int i = 0; i < SIDE; i++)
    for (int j = 0; j < SIDE; j++)
#ifndef TUNED
      sum += grid[j][i];  // a new cache line at each step
#else
      sum += grid[i][j];
#endif
  return sum;
}

static long keep_small(void) {
  long kept = 0;
  for (int i = 0; i < BYTES; i++) {
#ifndef TUNED
    if (bytes[i] < 128) small[kept++] = bytes[i];  // as good as random
#else
    small[kept] = bytes[i];
    kept += bytes[i] < 128;
#endif
  }
  return kept + small[kept / 2];
}

static void capitalize(char *letters) {
#ifndef TUNED
  for (size_t i = 0; i < strlen(letters); i++)  // measures the text again for each letter
#else
  for (size_t i = 0; letters[i]; i++)
#endif
    letters[i] += 'A' - 'a';
}

static void *hash_rows(void *which) {
  long thread = (long)which;
#ifndef TUNED
  for (long row = thread * ROWS / THREADS; row < (thread + 1) * ROWS / THREADS; row++) {  // late rows are long
#else
  for (long row = thread; row < ROWS; row += THREADS) {
#endif
    unsigned hash = 0;
    for (long i = 0; i < row; i++) hash = hash * 1000003 ^ i;
    hashes[row] = hash;
  }
  return NULL;
}

int main(void) {
  for (int i = 0; i < BYTES; i++) bytes[i] = rand();
  memset(grid, 1, sizeof grid);
  memset(text, 'a', LETTERS);

  long total = 0;
  for (int round = 0; round < 20; round++) {
    grid[round][0]++;
    total += sum_grid();
  }
  for (int round = 0; round < 60; round++) total += keep_small();
  capitalize(text);

  pthread_t threads[THREADS];
  for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, hash_rows, (void *)i);
  for (long i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  printf("%ld %c %u\n", total, text[LETTERS - 1], hashes[ROWS - 1]);
}
