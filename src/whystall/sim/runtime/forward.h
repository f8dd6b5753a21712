/* Defines a function that hands its call to whystall. Words past its real arguments hold junk, unread. */
#define _GNU_SOURCE
#include <stdint.h>

typedef uint64_t word;
enum { WORDS = 8 };
word whystall_forward(const char *name, const word arguments[WORDS]);

#define FORWARD(name)                                                              \
    word name(word a, word b, word c, word d, word e, word f, word g, word h) {    \
        return whystall_forward(#name, (word[WORDS]){a, b, c, d, e, f, g, h});     \
    }
