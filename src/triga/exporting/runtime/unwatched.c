/* What `team.c` and `executor.c` want of `watchdog.c`. With no Python, nothing stops a launch. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#define NOTHING_STOPS_A_LAUNCH

enum { NUDGE = SIGURG, TICK_NANOSECONDS = 200000000 };

typedef struct { atomic_int is_due, is_stopped; } Launch;
typedef struct { Launch *launch; sigjmp_buf way_out; } Post;

static pthread_key_t post_key;

static void ask_if_due(Launch *launch) {}

static int is_main(pthread_t thread) { return 1; } /* any caller may have teams of OpenMP's */
