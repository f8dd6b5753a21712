// Rule: false-sharing
// Starts three threads for each millisecond of work, which count side by side. It needs two cores that are free.
#include "../common.h"
#include <pthread.h>
#ifdef FIXED
enum { APART = 16 };
#else
enum { APART = 1 };
#endif
static _Alignas(64) long counts[3 * APART];

static void *count(void *own) {
    for (int i = 0; i < 100000; i++) __atomic_fetch_add((long *)own, i & 3, __ATOMIC_RELAXED); /* HOT */
    return 0;
}

int main(void) {
    for (int r = 0; r < 500; r++) {
        pthread_t threads[3];
        for (int t = 0; t < 3; t++) pthread_create(&threads[t], 0, count, &counts[t * APART]);
        for (int t = 0; t < 3; t++) pthread_join(threads[t], 0);
    }
    printf("%ld\n", counts[0]);
}
