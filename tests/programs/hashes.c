// Usage: hashes THREADS MILLISECONDS. Each thread works for that much CPU time.
// Tests find lines by the comments at their ends.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

static inline __attribute__((always_inline)) uint64_t mix(uint64_t x) {
  for (volatile int i = 0; i < 200; i++) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15u;  // hot
  return x;
}

__attribute__((noinline)) uint64_t hash(uint64_t x) {
  for (int i = 0; i < 200; i++)
    x = mix(x + i);  // inlines mix
  return x;
}

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

__attribute__((noinline)) void sort(uint64_t x) {
  int values[64];
  for (int i = 0; i < 64; i++) values[i] = (x = x * 6364136223846793005u + 1) >> 40;
  qsort(values, 64, sizeof *values, compare);
}

static long milliseconds_used(void) {
  struct timespec used;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void *work(void *milliseconds) {
  for (uint64_t x = 1; milliseconds_used() < (long)milliseconds; x++) {
    hash(x);  // calls hash
    sort(x);
  }
  return NULL;
}

int main(int count, char **arguments) {
  pthread_t threads[64];
  int size = count > 2 ? atoi(arguments[1]) : 2;
  for (int n = 0; n < size; n++) pthread_create(threads + n, NULL, work, (void *)(count > 2 ? atol(arguments[2]) : 200));
  for (int n = 0; n < size; n++) pthread_join(threads[n], NULL);
}
