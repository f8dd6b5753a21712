/* What the stand-ins for NVIDIA's libraries share. connection.c implements it. */
#define _GNU_SOURCE
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t word;
enum { WORDS = 24, NAME_BYTES = 96 };

typedef struct { unsigned x, y, z; } dim3;
/* Laid out as cudaLaunchConfig_t. */
typedef struct { dim3 grid, block; size_t shared; void *stream, *attributes; unsigned count; } configuration;

/* A handle of memory or an event, for another process. */
typedef struct { char bytes[64]; } ipc_handle;

/* Hands a call to whystall, and returns its answer. */
word whystall_forward(const char *name, const word arguments[WORDS]);
word whystall_forward_list(const char *name, word first, va_list others);
/* Like whystall_forward, but a launch that repeats an accepted one is only queued. */
int whystall_launch(const char *name, const configuration *how, void *kernel, void **arguments, void **extra);
extern __thread int whystall_last_error;

/* Defines a function that is forwarded. Words past its real arguments hold junk, which is not read. It is weak,
 * so that it gives way to a function that is written out because it takes a structure or a float by value. */
#define FORWARD(name)                                                \
    __attribute__((weak)) word name(word first, ...) {               \
        va_list others;                                              \
        va_start(others, first);                                     \
        word result = whystall_forward_list(#name, first, others);   \
        va_end(others);                                              \
        return result;                                               \
    }
/* Defines a function that is not simulated, so that the program runs until it calls it. */
#define REFUSE(name) __attribute__((weak)) word name(void) { return whystall_refuse(#name); }
word whystall_refuse(const char *name);

#define ALIAS(name, target) extern __typeof__(target) name __attribute__((alias(#target)));
#define WEAK_ALIAS(name, target) extern __typeof__(target) name __attribute__((weak, alias(#target)));

/* In a function whose name ends in _ptsz, the null stream is the calling thread's own. */
#define PER_THREAD(stream) ((stream) ? (stream) : (void *)2)
