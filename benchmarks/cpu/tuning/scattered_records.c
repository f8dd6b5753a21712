// Rule: memory-stalls
// Mixes records that lie scattered over 128 MB of small pages. Prefetching saves more than huge pages would.
#include "../common.h"
enum { RECORDS = 1 << 21, AHEAD = 16 };
static struct { uint64_t words[8]; } records[RECORDS];
static unsigned order[RECORDS + AHEAD];

KEEP uint64_t mix(void) {
    uint64_t check = 0;
    for (int i = 0; i < RECORDS; i++) {
#ifdef FIXED
        __builtin_prefetch(&records[order[i + AHEAD]]);
#endif
        uint64_t x = records[order[i]].words[0]; /* HOT */
#pragma GCC unroll 12
        for (int k = 1; k <= 12; k++) check += (x >> k) ^ (x + k);
    }
    return check;
}

int main(void) {
    uint64_t check = 0;
    for (int i = 0; i < RECORDS; i++) records[i].words[0] = i, order[i] = random64() % RECORDS;
    for (int r = 0; r < 10; r++) check += mix();
    printf("%lu\n", check);
}
