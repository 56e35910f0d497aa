/* What lets several devices of one process share command lists. `link.py` explains its `End`.
 *
 * This file is compiled after `python.c`, and before `messages.c`.
 */

typedef struct End {
    struct End *peer;
    char **sent, **received; /* fields of its transfer's side */
    char *buffers[2];
    _Atomic i64 *is_broken, count;
} End;

typedef struct { i64 kind, length; Queue *queue; i64 body[]; } OnCommand;
typedef struct { i64 kind, length, address, nbytes; char mask[16]; } UntilCommand;

/* These two stand where `MPI_Startall` and `MPI_Testall` do between ranks. */

int triga_start_link(int count, End *end) {
    *end->sent = end->buffers[++end->count & 1];
    return 0;
}

int triga_test_link(int count, End *end, int *is_done, void *statuses) {
    *end->received = end->peer->buffers[(end->count - 1) & 1];
    *is_done = end->peer->count >= end->count;
    return !*is_done && *end->is_broken;
}

/* A failure stays in the GPU's own status block, for the caller to read afterwards. */
static int on_queue(Execution *run, const OnCommand *command) {
    Queue *host = run->queue, *queue = run->queue = command->queue;
    i64 *slots = run->slots, saved[FIRST_PARAMETER];
    memcpy(saved, slots, sizeof saved);
    Pointer status = run->list->can_fail ? queue->scratch : (Pointer){0, 0};
    Pointer frame = {queue->scratch.memory, queue->scratch.address + STATUS_BYTES};
    memcpy(slots + STATUS, &status, sizeof status);
    memcpy(slots + FRAME, &frame, sizeof frame);
    int outcome = checked(run, queue->driver->enter(queue), 0);
    if (!outcome) {
        outcome = execute(run, command->body, (const i64 *)command + command->length);
        if (!outcome && queue->driver->flush) outcome = checked(run, queue->driver->flush(queue), 0);
        queue->driver->leave(queue);
    }
    memcpy(slots, saved, sizeof saved);
    run->queue = host;
    return outcome;
}

static int end_if_set(Execution *run, const UntilCommand *command) {
    const char *flag = (const char *)run->slots[command->address];
    char bits = 0;
    for (i64 n = 0; n < command->nbytes; n++) bits |= flag[n] & command->mask[n];
    if (bits) *(uint32_t *)run->slots[STATUS + 1] = LOOP_ENDED;
    return bits ? FAILED : FINISHED;
}
