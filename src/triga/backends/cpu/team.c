/* Deals the chunks of a parallel loop to a team of threads.
 *
 * Each thread starts on a contiguous run of chunks, the same run at every launch, so that it finds
 * its data in its own cache and memory bank. When that is done it takes chunks from the others'
 * runs, which evens out loops whose iterations differ in cost, and cores that are busy elsewhere.
 *
 * The threads are OpenMP's where this file is built with it. Otherwise, and in a forked child,
 * where OpenMP hangs, they are a few POSIX threads of our own. Those also serve every caller but
 * the main thread: OpenMP would make a team for each, and with more threads than cores it puts
 * them to sleep between loops. But only OpenMP can bind threads, if the user has asked for that.
 *
 * This file is compiled after `watchdog.c`, which explains how a launch is stopped.
 */
#ifdef _OPENMP
#include <omp.h>
#endif

enum { MAX_THREADS = 1024, SPINS = 3000, STACK_BYTES = 8 << 20 };
enum { FEW_CHUNKS = 8, UNKNOWN_WORK = 128 }; /* for each thread; and of a loop that may be long */

typedef void (*Run)(const void *block, int64_t chunk);

static atomic_int threads = 1, forked;
static atomic_flag team_is_busy = ATOMIC_FLAG_INIT;

static struct { Run run; const void *block; int size; Launch *launch; } loop;
static struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t stop;
    pthread_t thread;
    atomic_int is_working;
} shares[MAX_THREADS];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER, rested = PTHREAD_COND_INITIALIZER;
static atomic_int caller_sleeps;

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
}

static void take_chunks(int member) {
    for (int step = 0; step < loop.size; step++) {
        int owner = (member + step) % loop.size;
        while (atomic_load_explicit(&shares[owner].next, memory_order_relaxed) < shares[owner].stop) {
            int64_t chunk = atomic_fetch_add(&shares[owner].next, 1);
            if (chunk < shares[owner].stop) loop.run(loop.block, chunk);
        }
    }
}

static void nudge_helpers(void) {
    for (int member = 1; member < loop.size; member++)
        if (shares[member].is_working) pthread_kill(shares[member].thread, NUDGE);
}

/* The endless chunk may be a helper's, so the caller waits here, where it can still ask Python. */
static void outlast(int member) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (!shares[member].is_working || loop.launch->is_stopped) break;
        relax();
    }
    while (shares[member].is_working) {
        ask_if_due(loop.launch);
        if (loop.launch->is_stopped) nudge_helpers();
        struct timespec soon;
        clock_gettime(CLOCK_REALTIME, &soon);
        long nanoseconds = soon.tv_nsec + TICK_NANOSECONDS / 4;
        soon = (struct timespec){soon.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
        pthread_mutex_lock(&mutex);
        caller_sleeps = 1;
        if (shares[member].is_working) pthread_cond_timedwait(&rested, &mutex, &soon);
        caller_sleeps = 0;
        pthread_mutex_unlock(&mutex);
    }
}

/* Member 0 is the launch's caller. */
static void work(int member) {
    Post post;
    post.launch = loop.launch;
    shares[member].thread = pthread_self();
    shares[member].is_working = 1;
    if (!sigsetjmp(post.way_out, 0)) {
        pthread_setspecific(post_key, &post);
        if (!post.launch->is_stopped) take_chunks(member);
    }
    pthread_setspecific(post_key, 0);
    shares[member].is_working = 0;
    if (member == 0) {
        for (int helper = 1; helper < loop.size; helper++) outlast(helper);
    } else if (caller_sleeps) {
        pthread_mutex_lock(&mutex);
        pthread_cond_signal(&rested);
        pthread_mutex_unlock(&mutex);
    }
}

/* Our own threads. Every helper answers every round, so none can be a round behind. */

static _Atomic int64_t rounds_begun, rounds_ended, unfinished;
static int64_t first_round[MAX_THREADS];
static int helpers;

static void announce(_Atomic int64_t *counter) {
    pthread_mutex_lock(&mutex);
    ++*counter;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

static void await(_Atomic int64_t *counter, int64_t value) {
    for (int spin = 0; spin < SPINS; spin++) {
        if (*counter >= value) return;
        relax();
    }
    pthread_mutex_lock(&mutex);
    while (*counter < value) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
}

static void *help(void *argument) {
    int member = (int)(intptr_t)argument;
    for (int64_t round = first_round[member];; round++) {
        await(&rounds_begun, round);
        if (member < loop.size) work(member);
        if (--unfinished == 0) announce(&rounds_ended);
    }
    return 0;
}

/* If the system refuses a thread, the others steal its share. */
static void hire(int wanted) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (pthread_t thread; helpers < wanted; helpers++) {
        first_round[helpers + 1] = rounds_begun + 1;
        if (pthread_create(&thread, &attributes, help, (void *)(intptr_t)(helpers + 1))) break;
    }
    pthread_attr_destroy(&attributes);
}

static void work_on_own_threads(void) {
    if (helpers < loop.size - 1) hire(loop.size - 1);
    if (!helpers) {
        work(0);
        return;
    }
    unfinished = helpers;
    announce(&rounds_begun);
    work(0);
    await(&rounds_ended, rounds_begun);
}

static void deal_serially(Run run, const void *block, int64_t chunks) {
    for (int64_t chunk = 0; chunk < chunks; chunk++) run(block, chunk);
}

static void deal(Run run, const void *block, int64_t chunks) {
    Post *post = pthread_getspecific(post_key);
    pthread_setspecific(post_key, 0); /* a jump from here would leave the team busy for ever */
    /* A launch that finds the cores taken by another gains nothing from more threads. */
    if (threads == 1 || chunks < 2 || atomic_flag_test_and_set(&team_is_busy)) {
        pthread_setspecific(post_key, post);
        deal_serially(run, block, chunks);
        return;
    }
#if defined _OPENMP && defined NOTHING_STOPS_A_LAUNCH
    /* For a few microseconds of work, the lines that the shares are in take too long to travel. */
    if (!forked && chunks <= FEW_CHUNKS * threads && chunks < UNKNOWN_WORK) {
#pragma omp parallel for schedule(static) num_threads(threads)
        for (int64_t chunk = 0; chunk < chunks; chunk++) run(block, chunk);
        atomic_flag_clear(&team_is_busy);
        pthread_setspecific(post_key, post);
        return;
    }
#endif
    loop.launch = post->launch;
    loop.run = run;
    loop.block = block;
    loop.size = chunks < threads ? (int)chunks : threads;
    for (int member = 0; member < loop.size; member++) {
        shares[member].next = chunks * member / loop.size;
        shares[member].stop = chunks * (member + 1) / loop.size;
    }
#ifdef _OPENMP
    if (!forked && (is_main(pthread_self()) || omp_get_proc_bind())) {
        /* Always the full team: libgomp ends the threads that a smaller one leaves idle. */
#pragma omp parallel num_threads(threads)
        if (omp_get_thread_num() < loop.size) work(omp_get_thread_num());
    } else
#endif
        work_on_own_threads();
    atomic_flag_clear(&team_is_busy);
    if (post->launch->is_stopped) siglongjmp(post->way_out, 1);
    pthread_setspecific(post_key, post);
}

/* Returns whether the threads are OpenMP's. */
int triga_set_threads(int count) {
    threads = count < MAX_THREADS ? count : MAX_THREADS;
#ifdef _OPENMP
    return !forked && omp_get_max_threads() > 0; /* the call makes OpenMP read its settings now */
#else
    return 0;
#endif
}

void triga_forget_threads(void) {
    forked = 1;
    helpers = 0;
    rounds_begun = rounds_ended = 0;
    atomic_flag_clear(&team_is_busy);
    pthread_mutex_init(&mutex, 0);
    pthread_cond_init(&changed, 0);
    pthread_cond_init(&rested, 0);
    caller_sleeps = 0;
    for (int member = 0; member < threads; member++) shares[member].is_working = 0;
}
