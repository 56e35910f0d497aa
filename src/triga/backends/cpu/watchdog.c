/* Lets Python stop a launch that has run for long. `team.c` and `executor.c` follow this file.
 *
 * Generated code tests no flag, so its loops pay nothing. Instead a watcher thread sends a signal,
 * the *nudge*, to any thread whose launch has lasted a whole tick. The signal's handler asks Python
 * whether to stop. If not it returns, and the kernel goes on. If so it jumps out of the kernel, so
 * no statement runs after a loop that was cut short.
 *
 * A signal handler may do these things only because of what it interrupts. A thread has a `Post`
 * just while it runs generated code and the executor's loop, which take no lock, allocate nothing,
 * and call only the maths library. Everywhere else the nudge does nothing. Generated code that
 * called `malloc` or `printf` would break this.
 */
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

/* SIGURG is ignored by default and hardly used. We borrow it only while some launch is long. */
enum { NUDGE = SIGURG, TICK_NANOSECONDS = 200000000, IDLE_TICKS = 10 };

/* As `watchdog.py` declares and explains it. */
static struct Python {
    void *(*release_gil)(void);
    void (*take_gil)(void *thread_state);
    int (*take_sigint)(void);
    void (*repeat_sigint)(void);
    void *(*call)(void *function);
    void *(*call_with)(void *function, ...);
    void *(*call_method)(void *object, const char *name, const char *format, ...);
    void (*keep)(void *object), (*release)(void *object);
    void *(*list_item)(void *list, int64_t index);
    char *(*bytes_data)(void *), *(*bytearray_data)(void *);
    int64_t (*bytes_length)(void *);
    void *(*new_bytes)(const char *, int64_t);
    void *(*to_pointer)(void *number);
    void *(*no_memory)(void);
    void *bytes_type, *none, *no;
    int64_t header_bytes;
    void *ask_first, *ask_midway;
    uintptr_t main_thread;
    volatile int sigints, is_held, all_ask, is_midway;
} *python;

typedef struct Launch {
    struct Launch *next;
    pthread_t caller;
    void *thread_state; /* Python's, of the caller */
    int ticks;
    atomic_int is_due, is_stopped;
} Launch;

/* The way out of the generated code that a thread is running. */
typedef struct { Launch *launch; sigjmp_buf way_out; } Post;

static pthread_key_t post_key; /* as a thread-local variable may allocate when it is read */
static pthread_mutex_t watch_mutex = PTHREAD_MUTEX_INITIALIZER;
static Launch *launches;
static int is_watching, idle_ticks;

static int is_main(pthread_t thread) { return (uintptr_t)thread == python->main_thread; }

static void unlist(void *launch) {
    pthread_mutex_lock(&watch_mutex);
    Launch **link = &launches;
    while (*link && *link != launch) link = &(*link)->next;
    if (*link) *link = (*link)->next;
    pthread_mutex_unlock(&watch_mutex);
}

/* For the launch's caller. If Python raises, the exception stays set for the executor. */
static void ask_if_due(Launch *launch) {
    if (launch->is_stopped || !atomic_exchange(&launch->is_due, 0)) return;
    pthread_cleanup_push(unlist, launch); /* at exit, Python ends a daemon thread here */
    python->take_gil(launch->thread_state);
    pthread_cleanup_pop(0);
    if (!is_main(launch->caller)) {
        launch->is_stopped = !python->call(python->ask_midway);
    } else {
        /* Only after SIGINT: the handlers of other signals must not find arrays half written. */
        int is_new = python->take_sigint(), was_midway = python->is_midway;
        python->sigints += is_new;
        python->is_midway = 1;
        if (is_new || python->is_held) launch->is_stopped = !python->call(python->ask_midway);
        python->is_midway = was_midway;
    }
    python->release_gil();
}

static void on_nudge(int number) {
    Post *post = pthread_getspecific(post_key);
    if (!post) return;
    int saved_errno = errno;
    pthread_setspecific(post_key, 0);
    if (pthread_equal(pthread_self(), post->launch->caller)) ask_if_due(post->launch);
    pthread_setspecific(post_key, post); /* before the test, so that no later nudge is missed */
    if (post->launch->is_stopped) siglongjmp(post->way_out, 1);
    errno = saved_errno;
}

static void borrow_signal(int is_needed) {
    static struct sigaction theirs;
    /* Not blocked while it is handled, since a jump would leave it so. */
    struct sigaction now, ours = {.sa_handler = on_nudge, .sa_flags = SA_NODEFER | SA_RESTART};
    sigaction(NUDGE, 0, &now);
    if (is_needed && now.sa_handler != on_nudge) sigaction(NUDGE, &ours, &theirs);
    if (!is_needed && now.sa_handler == on_nudge) sigaction(NUDGE, &theirs, 0);
}

static void nudge_long_launches(void) {
    int is_any_long = 0;
    for (Launch *launch = launches; launch; launch = launch->next) {
        if (++launch->ticks < 2 || !(is_main(launch->caller) || python->all_ask)) continue;
        borrow_signal(is_any_long = 1);
        launch->is_due = 1;
        pthread_kill(launch->caller, NUDGE);
    }
    if (!is_any_long) borrow_signal(0);
}

/* It ends once nothing has been launched for a while, and the next launch starts it again. */
static void *watch(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (int goes_on = 1; goes_on;) {
        nanosleep(&(struct timespec){.tv_nsec = TICK_NANOSECONDS}, 0);
        pthread_mutex_lock(&watch_mutex);
        nudge_long_launches();
        goes_on = is_watching = launches || ++idle_ticks < IDLE_TICKS;
        pthread_mutex_unlock(&watch_mutex);
    }
    return 0;
}

/* These are called with the GIL held. It is free from `begin_launch` to `end_launch`. */

static int may_begin(Launch *launch) {
    int must_ask = is_main(launch->caller) ? python->is_held : python->all_ask;
    return !must_ask || python->call(python->ask_first);
}

static void begin_launch(Launch *launch) {
    pthread_t watcher;
    launch->thread_state = python->release_gil();
    pthread_mutex_lock(&watch_mutex);
    launch->next = launches;
    launches = launch;
    idle_ticks = 0;
    if (!is_watching && !pthread_create(&watcher, 0, watch, 0)) {
        pthread_detach(watcher);
        is_watching = 1;
    }
    pthread_mutex_unlock(&watch_mutex);
}

static void settle_sigints(Launch *launch) {
    /* A second Ctrl-C, pressed while the threads stopped, would strike before that is recorded. */
    if (launch->is_stopped && is_main(launch->caller)) python->take_sigint();
    if (python->sigints && is_main(launch->caller)) {
        python->sigints = 0;
        python->repeat_sigint();
    }
}

static void end_launch(Launch *launch) {
    unlist(launch);
    python->take_gil(launch->thread_state);
    settle_sigints(launch);
}

/* A forked child has no watcher, and none of the threads that had launches. */
static void forget_launches(void) {
    launches = 0;
    is_watching = 0;
    pthread_mutex_init(&watch_mutex, 0);
}

void triga_set_python(struct Python *given) {
    if (python) return; /* two threads may load the library at once */
    python = given;
    pthread_key_create(&post_key, 0);
    pthread_atfork(0, 0, forget_launches);
}
