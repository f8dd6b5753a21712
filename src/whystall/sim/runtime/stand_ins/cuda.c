/* The driver's launches, in the runtime's form; calls that take a structure by value; and the look-up by name. */
#include "forward.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

/* Laid out as CUlaunchConfig. */
typedef struct { dim3 grid, block; unsigned shared; void *stream, *attributes; unsigned count; } driver_configuration;
enum { NOT_FOUND = 500, SYMBOL_NOT_FOUND = 1 };

#define SHAPE unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared
#define CONFIGURATION(stream) &(configuration){{gx, gy, gz}, {bx, by, bz}, shared, stream}

int cuLaunchKernel(void *kernel, SHAPE, void *stream, void **arguments, void **extra) {
    return whystall_launch(__func__, CONFIGURATION(stream), kernel, arguments, extra);
}

int cuLaunchKernel_ptsz(void *kernel, SHAPE, void *stream, void **arguments, void **extra) {
    return whystall_launch("cuLaunchKernel", CONFIGURATION(PER_THREAD(stream)), kernel, arguments, extra);
}

int cuLaunchCooperativeKernel(void *kernel, SHAPE, void *stream, void **arguments) {
    return whystall_forward(__func__, (word[WORDS]){(word)CONFIGURATION(stream), (word)kernel, (word)arguments});
}

int cuLaunchCooperativeKernel_ptsz(void *kernel, SHAPE, void *stream, void **arguments) {
    return cuLaunchCooperativeKernel(kernel, gx, gy, gz, bx, by, bz, shared, PER_THREAD(stream), arguments);
}

int cuLaunchKernelEx(const driver_configuration *given, void *kernel, void **arguments, void **extra) {
    configuration how = {given->grid, given->block, given->shared, given->stream, given->attributes, given->count};
    return whystall_launch(__func__, &how, kernel, arguments, extra);
}

int cuLaunchKernelEx_ptsz(const driver_configuration *given, void *kernel, void **arguments, void **extra) {
    driver_configuration own = *given;
    own.stream = PER_THREAD(own.stream);
    return cuLaunchKernelEx(&own, kernel, arguments, extra);
}

int cuIpcOpenMemHandle(void *result, ipc_handle handle) {
    return whystall_forward(__func__, (word[WORDS]){(word)result, (word)&handle});
}
ALIAS(cuIpcOpenMemHandle_v2, cuIpcOpenMemHandle)

int cuIpcOpenEventHandle(void *result, ipc_handle handle) {
    return whystall_forward(__func__, (word[WORDS]){(word)result, (word)&handle});
}

/* Bindings look every function up when they start. One that is not simulated gets a spare function, which
 * reports the name when it is called. The spares are numbered in octal. */
enum { SPARES = 8 * 8 * 8 };
static char spare_names[SPARES][NAME_BYTES];
#define TIMES_8(each, n) each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define TIMES_64(each, n)                                                          \
    TIMES_8(each, n##0) TIMES_8(each, n##1) TIMES_8(each, n##2) TIMES_8(each, n##3) \
    TIMES_8(each, n##4) TIMES_8(each, n##5) TIMES_8(each, n##6) TIMES_8(each, n##7)
#define EACH_SPARE(each)                                                       \
    TIMES_64(each, 00) TIMES_64(each, 01) TIMES_64(each, 02) TIMES_64(each, 03) \
    TIMES_64(each, 04) TIMES_64(each, 05) TIMES_64(each, 06) TIMES_64(each, 07)
#define DEFINE_SPARE(n) static word spare_##n(void) { return whystall_refuse(spare_names[n]); }
#define LIST_SPARE(n) spare_##n,
EACH_SPARE(DEFINE_SPARE)
static word (*const spares[SPARES])(void) = {EACH_SPARE(LIST_SPARE)};

static void *spare_for(const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    int at = 0;
    pthread_mutex_lock(&lock);
    while (at < SPARES && spare_names[at][0] && strcmp(spare_names[at], name)) at++;
    if (at < SPARES) strcpy(spare_names[at], name);
    pthread_mutex_unlock(&lock);
    return at < SPARES ? (void *)spares[at] : NULL;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, word flags, int *found) {
    char symbol[NAME_BYTES] = "";
    word arguments[WORDS] = {(word)name, version, flags, (word)symbol, NAME_BYTES};
    int status = whystall_forward("cuGetProcAddress", arguments);
    if (status) return status;
    *function = !symbol[0] ? NULL : dlsym(dlopen("libcuda.so.1", RTLD_LAZY), symbol) ?: spare_for(symbol);
    if (found) *found = *function ? 0 : SYMBOL_NOT_FOUND;
    return 0;
}

int cuGetProcAddress(const char *name, void **function, int version, word flags) {
    return cuGetProcAddress_v2(name, function, version, flags, NULL) ?: *function ? 0 : NOT_FOUND;
}
