/* Connects the stand-ins inside the user's program to whystall.
 *
 * A call goes to whystall as its name and its arguments, each taken as a word. whystall then gives orders
 * (read this, move that) until one says what to return. connection.py is the other end. */
#include "forward.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    RETURN, FAIL, READ, READ_TEXT, WRITE, MOVE, STACK, READ_EACH, MAP, UNMAP, ACCEPT, CALL, KEEP, MAKE_FILE, READ_FILE
};
enum { MAX_FRAMES = 64, NOT_INITIALIZED = 3, NOT_PERMITTED = 800 };

static int channel = -1, crash_report = -1, heap = -1;
/* A guest, such as a notebook, has started whystall itself. It outlives the connection. */
static int is_guest;
/* Where a child process connects, as lobby.py describes. It is empty if children are not simulated. */
static char folder[64];
static char has_initialized, is_forked, is_forked_too_late;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static __thread int is_in_callback;
__thread int whystall_last_error;
/* If it is set, it is called after each launch of a kernel or a graph, and may make calls of its own. */
void (*whystall_after_launch)(int status);

/* Launches that whystall has accepted, and will accept again until a call changes the device.
 * They are queued without waiting for an answer, which halves the time that a small one takes. */
enum { MAX_ACCEPTED = 32, MAX_QUEUED_ARGUMENTS = 64 };
static struct accepted {
    void *kernel;
    configuration how;
    word thread, count, sizes[MAX_QUEUED_ARGUMENTS];
} accepted[MAX_ACCEPTED];
static size_t accepted_count;
typedef struct { word arguments[WORDS], thread; char name[NAME_BYTES]; } call_record;
/* A forked process has its parent's kernels and variables, and registers them again. */
static call_record *registrations;
static size_t registration_count;

static void quit(const char *why) {
    fprintf(stderr, "whystall: %s\n", why);
    _exit(125);
}

/* Threads are numbered from 1, in the order of their first calls. The caller holds the turn. */
static word thread_number(void) {
    static word count;
    static __thread word number;
    return number ? number : (number = ++count);
}

/* Once a guest has lost the connection, it receives zeros. */
static void transfer(int is_sending, void *data, size_t size) {
    while (size && channel >= 0) {
        ssize_t done = is_sending ? send(channel, data, size, MSG_NOSIGNAL) : recv(channel, data, size, 0);
        if (done < 0 && errno == EINTR) continue;
        if (done < 0 && errno == EFAULT) raise(SIGSEGV); /* The program passed a bad pointer. */
        if (done <= 0 && !is_guest) quit("the program has lost its connection to the simulator");
        if (done <= 0) channel = -1, done = 0;
        data = (char *)data + done;
        size -= done;
    }
    if (!is_sending) memset(data, 0, size);
}

static void send_text(const char *text) {
    word size = strlen(text);
    transfer(1, &size, sizeof size);
    transfer(1, (void *)text, size);
}

/* A line for each frame: an address within the instruction, and its file, which is empty for the program. */
static const char *stack(char *text, size_t room, void *faulting) {
    void *frames[MAX_FRAMES];
    size_t used = 0;
    text[0] = 0;
    for (int at = 0, count = backtrace(frames, MAX_FRAMES); at < count && used < room; at++) {
        Dl_info symbol;
        struct link_map *file;
        if (!dladdr1(frames[at], &symbol, (void **)&file, RTLD_DL_LINKMAP)) continue;
        unsigned long address = (word)frames[at] - file->l_addr - (frames[at] != faulting);
        used += snprintf(text + used, room - used, "%lx %s\n", address, file->l_name);
    }
    return text;
}

/* Sends what each of the pointers leads to. The sizes follow the order. One message serves a launch's arguments. */
static void read_each(void **pointers, size_t count) {
    word sizes[count + 1], total = 0;
    transfer(0, sizes, count * sizeof(word));
    for (size_t at = 0; at < count; at++) total += sizes[at];
    char joined[total + 1], *end = joined;
    for (size_t at = 0; at < count; at++) end = mempcpy(end, pointers[at], sizes[at]);
    transfer(1, joined, total);
}

static void accept_launch(configuration *how, void *kernel, size_t count) {
    struct accepted *entry = &accepted[accepted_count++ % MAX_ACCEPTED];
    entry->kernel = kernel, entry->how = *how, entry->thread = thread_number(), entry->count = count;
    transfer(0, entry->sizes, count * sizeof(word));
}

static int may_change_launches(const char *name) {
    static const char *const harmless[] = {"LaunchKernel", "Synchronize", "cudaMemcpy", "cudaMemset", "EventRecord"};
    for (size_t at = 0; at < sizeof harmless / sizeof *harmless; at++)
        if (strstr(name, harmless[at])) return 0;
    return 1;
}

static void send_queued(const struct accepted *entry, void **arguments) {
    size_t size = sizeof(call_record) + sizeof(configuration);
    for (size_t at = 0; at < entry->count; at++) size += entry->sizes[at];
    char message[size];
    call_record call = {{(word)entry->kernel}, entry->thread, "cudaLaunchQueued"};
    char *end = mempcpy(message, &call, sizeof call);
    end = mempcpy(end, &entry->how, sizeof(configuration));
    for (size_t at = 0; at < entry->count; at++) end = mempcpy(end, arguments[at], entry->sizes[at]);
    transfer(1, message, size);
}

/* Returns whether the launch was one of the accepted. */
static int queue_launch(const configuration *how, void *kernel, void **arguments) {
    int is_queued = 0;
    if (channel < 0 || is_in_callback || how->count || whystall_after_launch) return 0;
    pthread_mutex_lock(&turn);
    for (size_t at = 0; at < accepted_count && at < MAX_ACCEPTED && !is_queued; at++) {
        is_queued = accepted[at].kernel == kernel && accepted[at].thread == thread_number() &&
                    !memcmp(&accepted[at].how, how, offsetof(configuration, attributes));
        if (is_queued) send_queued(&accepted[at], arguments);
    }
    pthread_mutex_unlock(&turn);
    return is_queued;
}

/* Managed and pinned memory lie at the same addresses here as on the device. Other device memory is not mapped. */
static void map(word address, size_t size, word offset) {
    if (mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED, heap, offset) != (void *)address)
        quit("the program cannot map memory that it shares with the device");
    madvise((void *)address, size, MADV_DONTDUMP);
}

/* A host function takes only the first word. A stream's callback takes its stream, a status and its data. */
static void call_back(word (*function)(word, word, word), word first, word third) {
    is_in_callback = 1;
    word result = function(first, 0, third);
    is_in_callback = 0;
    fflush(stdout);
    transfer(1, &result, sizeof result);
}

static void keep(size_t size) {
    void *copy = malloc(size);
    if (!copy) quit("the program is out of memory");
    transfer(0, copy, size);
    transfer(1, &copy, sizeof copy);
}

static void make_file(void) {
    ipc_handle handle;
    transfer(0, &handle, sizeof handle);
    int64_t file = syscall(SYS_memfd_create, "cuda handle", 0);
    if (file >= 0) (void)!write(file, &handle, sizeof handle);
    transfer(1, &file, sizeof file);
}

static void read_file(int file) {
    ipc_handle handle = {0};
    (void)!pread(file, &handle, sizeof handle, 0);
    transfer(1, &handle, sizeof handle);
}

static word obey(void) {
    static char text[1 << 14];
    for (;;) {
        struct { word kind, first, second, third; } order;
        transfer(0, &order, sizeof order);
        if (channel < 0) return whystall_last_error = NOT_INITIALIZED;
        switch (order.kind) {
        case RETURN: return order.first;
        case FAIL: return whystall_last_error = order.first;
        case READ: transfer(1, (void *)order.first, order.second); break;
        case READ_TEXT: send_text((char *)order.first); break;
        case WRITE: transfer(0, (void *)order.first, order.second); break;
        case MOVE: memmove((void *)order.first, (void *)order.second, order.third); break;
        case STACK: send_text(stack(text, sizeof text, NULL)); break;
        case READ_EACH: read_each((void **)order.first, order.second); break;
        case MAP: map(order.first, order.second, order.third); break;
        case UNMAP: munmap((void *)order.first, order.second); break;
        case ACCEPT: accept_launch((configuration *)order.first, (void *)order.second, order.third); break;
        case CALL: call_back((word(*)(word, word, word))order.first, order.second, order.third); break;
        case KEEP: keep(order.first); break;
        case MAKE_FILE: make_file(); break;
        case READ_FILE: read_file(order.first); break;
        }
    }
}

static void start(void), watch_for_crashes(void), leave_in_child(void);

/* Connects a child process. The caller holds the turn. */
static void join(void) {
    struct sockaddr_un address = {AF_UNIX};
    char path[PATH_MAX];
    sprintf(path, "%s/heap", folder);
    if (heap < 0) heap = open(path, O_RDWR | O_CLOEXEC);
    sprintf(path, "%s/%d", folder, getpid());
    crash_report = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    sprintf(address.sun_path, "%s/socket", folder);
    channel = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(channel, (void *)&address, sizeof address)) quit("a child process cannot reach the simulator");
    if (!is_forked) {
        pthread_atfork(NULL, NULL, leave_in_child);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        watch_for_crashes();
    }
    transfer(1, &is_forked_too_late, 1);
    for (size_t at = 0; at < registration_count && !is_forked_too_late; at++) {
        transfer(1, &registrations[at], sizeof(call_record));
        obey();
    }
}

/* Notes what a call means for a process that is forked later. Each registration starts with its module. */
static void remember(const call_record *call) {
    const char *name = call->name;
    if (!strncmp(name, "cu", 2) && !has_initialized) {
        has_initialized = !strstr(name, "GetError") && !strstr(name, "Version") && !strstr(name, "ProcAddress");
    } else if (strstr(name, "__cudaRegister")) {
        registrations = realloc(registrations, (registration_count + 1) * sizeof *call);
        if (!registrations) quit("the program is out of memory");
        registrations[registration_count++] = *call;
    } else if (!strcmp(name, "__cudaUnregisterFatBinary")) {
        size_t kept = 0;
        for (size_t at = 0; at < registration_count; at++)
            if (registrations[at].arguments[0] != call->arguments[0]) registrations[kept++] = registrations[at];
        registration_count = kept;
    }
}

/* Fails a call that cannot reach whystall. Those that describe an error return a pointer, and must give a text. */
static word fail_here(const char *name, int described, int status) {
    int gives_name = !strcmp(name, "cudaGetErrorName");
    if (!gives_name && strcmp(name, "cudaGetErrorString")) return whystall_last_error = status;
    switch (described) {
    case 0: return (word)(gives_name ? "cudaSuccess" : "no error");
    case NOT_INITIALIZED: return (word)(gives_name ? "cudaErrorInitializationError" : "initialization error");
    case NOT_PERMITTED: return (word)(gives_name ? "cudaErrorNotPermitted" : "operation not permitted");
    default: return (word)(gives_name ? "cudaErrorUnknown" : "unknown error");
    }
}

word whystall_forward(const char *name, const word arguments[WORDS]) {
    start();
    if (is_in_callback) return fail_here(name, arguments[0], NOT_PERMITTED);
    int is_leaving = !strcmp(name, "__cudaUnregisterFatBinary");
    if (channel < 0 && (is_guest || (is_leaving && !folder[0])))
        return fail_here(name, arguments[0], NOT_INITIALIZED);
    if (channel < 0 && !folder[0]) quit("a forked process called CUDA, which is not simulated");
    /* What the host has printed comes before what a kernel prints. */
    fflush(stdout);
    fflush(stderr);
    call_record call;
    memcpy(call.arguments, arguments, sizeof call.arguments);
    strncpy(call.name, name, NAME_BYTES);
    pthread_mutex_lock(&turn);
    call.thread = thread_number();
    if (may_change_launches(name)) accepted_count = 0;
    if (channel < 0 && folder[0] && !is_leaving) join();
    remember(&call);
    transfer(1, &call, sizeof call);
    word result = obey();
    if (result) accepted_count = 0;
    pthread_mutex_unlock(&turn);
    if (whystall_after_launch && strstr(name, "Launch")) whystall_after_launch(result);
    return result;
}

word whystall_forward_list(const char *name, word first, va_list others) {
    word arguments[WORDS] = {first};
    for (int at = 1; at < WORDS; at++) arguments[at] = va_arg(others, word);
    return whystall_forward(name, arguments);
}

word whystall_refuse(const char *name) { return whystall_forward(name, (word[WORDS]){0}); }

int whystall_launch(const char *name, const configuration *how, void *kernel, void **arguments, void **extra) {
    if (!extra && queue_launch(how, kernel, arguments)) return 0;
    return whystall_forward(name, (word[WORDS]){(word)how, (word)kernel, (word)arguments, (word)extra});
}

static void report_crash(int number, siginfo_t *details, void *context) {
    static char text[1 << 14];
    void *faulting = NULL;
#if defined(__x86_64__)
    faulting = (void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
#elif defined(__aarch64__)
    faulting = (void *)((ucontext_t *)context)->uc_mcontext.pc;
#endif
    int used = number == SIGSEGV ? sprintf(text, "touched %lx\n", (unsigned long)details->si_addr) : 0;
    stack(text + used, sizeof text - used, faulting);
    (void)!write(crash_report, text, strlen(text));
    (void)!write(crash_report, text, sprintf(text, "\nsignal %d\n", number));
    raise(number);
}

static void watch_for_crashes(void) {
    static char spare_stack[1 << 17];
    const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
    struct sigaction action = {.sa_sigaction = report_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND};
    void *frame;
    backtrace(&frame, 1); /* Its first call loads a library, which a signal handler must not do. */
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    for (size_t at = 0; at < sizeof crashes / sizeof *crashes; at++) sigaction(crashes[at], &action, NULL);
}

static void leave_in_child(void) {
    close(channel);
    close(crash_report);
    channel = crash_report = -1;
    is_forked = 1, is_forked_too_late = has_initialized;
    /* Another thread may have held it, and is not here to give it up. */
    pthread_mutex_init(&turn, NULL);
    if (!is_guest) prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static void connect_to_whystall(void) {
    const char *settings = getenv("WHYSTALL_RUNTIME"), *preload = getenv("WHYSTALL_PRELOAD");
    int parent;
    snprintf(folder, sizeof folder, "%s", getenv("WHYSTALL_FOLDER") ?: "");
    if (!settings && folder[0]) return; /* The program has started this one, which may never call CUDA. */
    if (!settings || sscanf(settings, "%d %d %d %d", &parent, &channel, &crash_report, &heap) != 4)
        quit("this runtime works only under `whystall sim`");
    is_guest = !parent;
    if (is_guest) folder[0] = 0;
    /* A program that this one starts makes its own connection. */
    fcntl(heap, F_SETFD, FD_CLOEXEC);
    fcntl(channel, F_SETFD, FD_CLOEXEC);
    fcntl(crash_report, F_SETFD, FD_CLOEXEC);
    unsetenv("WHYSTALL_RUNTIME");
    pthread_atfork(NULL, NULL, leave_in_child);
    if (is_guest) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(125);
    preload ? setenv("LD_PRELOAD", preload, 1) : unsetenv("LD_PRELOAD");
    unsetenv("WHYSTALL_PRELOAD");
    setvbuf(stdout, NULL, _IOLBF, 0); /* So that a crash loses no line. */
    watch_for_crashes();
}

/* The constructor of one of the program's libraries may call CUDA before this one has run. */
__attribute__((constructor)) static void start(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, connect_to_whystall);
}
