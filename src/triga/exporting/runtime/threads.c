/* Runs a list on the CPU, with as many threads as OpenMP would give a parallel region here. */
#include <unistd.h>

__attribute__((constructor)) static void start_threads(void) {
    const char *asked = getenv("OMP_NUM_THREADS");
    pthread_key_create(&post_key, 0);
    pthread_atfork(0, 0, triga_forget_threads);
    triga_set_threads(asked && atoi(asked) > 0 ? atoi(asked) : sysconf(_SC_NPROCESSORS_ONLN));
}

static int may_use_team(void) {
#ifdef _OPENMP
    if (omp_in_parallel()) return 0;
    if (!forked && threads != omp_get_max_threads()) triga_set_threads(omp_get_max_threads());
#endif
    return 1;
}

/* The answer has room for the status block and the frame. */
static void run_on_host(List *list, i64 *slots, char *answer) {
    Queue queue = {.is_parallel = may_use_team()};
    Execution run = {.list = list, .queue = &queue, .slots = slots};
    Post post;
    post.launch = &run.launch;
    slots[STATUS + 1] = (i64)answer;
    slots[FRAME + 1] = (i64)answer + STATUS_BYTES;
    pthread_setspecific(post_key, &post);
    execute_all(&run);
}
