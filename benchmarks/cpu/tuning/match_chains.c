// Rule: none
// Tuned: follows the chains of a compressor, whose links are places in its input and cannot be put in order.
#include "../common.h"
enum { N = 1 << 22, DEPTH = 24 };
static uint32_t latest[1 << 15], earlier[N];
static uint16_t text[N];

KEEP unsigned matches(uint32_t at) {
    unsigned count = 0, next = text[at + 1];
    for (int depth = 0; depth < DEPTH && (at = earlier[at]); depth++) count += text[at + 1] == next;
    return count;
}

int main(void) {
    unsigned check = 0;
    for (int i = 0; i < N; i++) text[i] = random64() % (1 << 15);
    for (uint32_t at = 1; at < N - 1; at++) {
        earlier[at] = latest[text[at]], latest[text[at]] = at;
        if (at % 4 == 0) check += matches(at);
    }
    printf("%u\n", check);
}
