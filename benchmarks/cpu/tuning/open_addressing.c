// Rule: none
// Tuned: looks keys up by linear probing. How many slots each takes cannot be predicted, and no select helps.
#include "../common.h"
enum { BITS = 15, KEYS = 20000, QUERIES = 1 << 18 };
static uint32_t slots[1 << BITS], keys[KEYS], queries[QUERIES];

static uint32_t slot_of(uint32_t key) {
    uint32_t at = key * 2654435761u >> (32 - BITS);
    while (slots[at] && slots[at] != key) at = (at + 1) % (1 << BITS);
    return at;
}

KEEP unsigned look_up(void) {
    unsigned check = 0;
    for (int i = 0; i < QUERIES; i++) check += slot_of(queries[i]);
    return check;
}

int main(void) {
    unsigned check = 0;
    for (int i = 0; i < KEYS; i++) keys[i] = random64() | 1, slots[slot_of(keys[i])] = keys[i];
    for (int i = 0; i < QUERIES; i++) queries[i] = keys[random64() % KEYS];
    for (int r = 0; r < 400; r++) check += look_up();
    printf("%u\n", check);
}
