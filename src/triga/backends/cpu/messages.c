/* The commands that pack, send, await and unpack messages. `transfer.py` explains their structs.
 *
 * Only what happens at every exchange is here. Whatever is rare, such as a first use, a header that
 * is not as expected or a long wait, is put to the transfer's owner in Python.
 *
 * This file is compiled after `python.c`.
 */
#include <sched.h>

enum { MOST_AXES = 8, IN_THE_MESSAGE = -1 };
enum { SPIN_NANOSECONDS = 20000, YIELD_NANOSECONDS = 2000000, NAP_NANOSECONDS = 50000 };
enum { BY_HOST, BY_DEVICE, BY_SHARING };
enum { SUM = 1, PRODUCT, LEAST, GREATEST };

/* As in `support.c`. */
typedef struct {
    i64 count, axes, word_bytes, target_offset, source_offset;
    i64 shape[MOST_AXES], target_strides[MOST_AXES], source_strides[MOST_AXES], element[2];
} Move;

/* Each end is the two slots of a pointer, or else -1 and the number of a side, for its mailbox. */
typedef struct { i64 kind, length, function, groups, size, ends[2][2]; Move move; } MoveCommand;

typedef struct { i64 form, identity, offer, slot; } Header;

typedef struct {
    i64 offer, offer_heard, turn;
    Pointer outboxes[2], their_outboxes[2];
    void *packed[2], *their_packed[2];
} Port;

typedef struct {
    Port *port;
    Header *said, *heard;
    char *sent, *received;
    Pointer outbox, inbox;
    i64 nbytes, form, road, reaches_port;
    Pointer mailbox;
} Side;

typedef struct { i64 count; void *requests; } Stage;

typedef struct Transfer Transfer;
typedef struct { i64 count, epoch, failures; Queue *queue; Transfer *under_way; } Office;

struct Transfer {
    void *owner;
    Office *office;
    i64 epoch, side_count, stage_count, stage;
    Side *sides;
    Stage *stages;
    int (*start)(int count, void *requests);
    int (*test)(int count, void *requests, int *are_done, void *statuses);
    void *statuses;
    i64 rank, ranks, block_bytes, operation, type; /* of a reduction */
};

typedef struct { i64 kind, length; Transfer *transfer; i64 identity, heeds_status, moves[]; } SendCommand;
typedef struct { i64 kind, length; Transfer *transfer; i64 patience, moves[]; } ReceiveCommand;

#define MOVE_ROW(type) \
    for (i64 n = 0; n < length; n++) *(type *)(target + n * to) = *(const type *)(source + n * from)

static void move_on_host(const Move *move, i64 axis, char *target, const char *source) {
    i64 length = move->shape[axis], to = move->target_strides[axis], from = move->source_strides[axis];
    i64 word = move->word_bytes;
    if (axis)
        for (i64 n = 0; n < length; n++) move_on_host(move, axis - 1, target + n * to, source + n * from);
    else if (to == word && from == word) memcpy(target, source, length * word);
    else if (word == 8) MOVE_ROW(int64_t);
    else if (word == 4) MOVE_ROW(int32_t);
    else if (word == 2) MOVE_ROW(int16_t);
    else MOVE_ROW(char);
}

static int move(Execution *run, const MoveCommand *command, const Side *sides) {
    Pointer pointers[4] = {{0}}; /* no status block, the two ends, and no flag */
    for (int n = 0; n < 2; n++) {
        const i64 *end = command->ends[n];
        pointers[1 + n] = *end < 0 ? sides[end[1]].mailbox : (Pointer){run->slots[*end], run->slots[end[1]]};
    }
    const Move *move = &command->move;
    if (!run->queue->driver) {
        move_on_host(move, move->axes - 1, (char *)pointers[1].address + move->target_offset,
                     (char *)pointers[2].address + move->source_offset);
        return FINISHED;
    }
    Kernel kernel = {(void *)command->function, {command->groups, 1, 1}, {command->size, 1, 1},
                     4, sizeof *move / 8, pointers, (i64 *)move};
    return checked(run, run->queue->driver->launch(run->queue, &kernel), &kernel);
}

static int move_all(Execution *run, const i64 *command, const i64 *end, const Side *sides) {
    int outcome = FINISHED;
    for (; command < end && !outcome; command += command[1])
        outcome = move(run, (const MoveCommand *)command, sides);
    return outcome;
}

static int ask(Execution *run, Transfer *transfer, const char *method, i64 number) {
    return call_python(run, transfer->owner, method, "OL", run->queue->owner, number);
}

static int start_stage(Execution *run, Transfer *transfer) {
    const Stage *stage = transfer->stages + transfer->stage;
    int status = transfer->start(stage->count, stage->requests);
    return status ? ask(run, transfer, "refuse", status) : FINISHED;
}

/* Takes what was packed on a GPU to where its road begins. */
static int dispatch(Execution *run, const Side *side) {
    Queue *queue = run->queue;
    const Driver *driver = queue->driver;
    if (side->road == BY_SHARING) return driver->signal(queue, side->port->packed[side->said->slot]);
    i64 nbytes = side->road == BY_HOST ? side->nbytes : 1; /* the read is only to wait */
    return nbytes ? driver->read(queue, side->sent, side->outbox, nbytes) : 0;
}

static int send_messages(Execution *run, const SendCommand *command) {
    Transfer *transfer = command->transfer;
    Office *office = transfer->office;
    Queue *queue = run->queue;
    if (command->heeds_status && may_have_failed(run)) {
        uint32_t code;
        if (checked(run, queue->driver->read(queue, &code, pointer_at(run, STATUS), sizeof code), 0))
            return RAISED;
        if (code) return FAILED;
    }
    if (office->queue != queue || office->epoch != transfer->epoch || office->under_way)
        if (ask(run, transfer, "prepare", 0)) return RAISED;

    Side *sides = transfer->sides, *end = sides + transfer->side_count;
    for (Side *side = sides; side < end; side++) {
        Port *port = side->port;
        i64 slot = side->road == BY_SHARING ? port->turn ^= 1 : IN_THE_MESSAGE;
        side->heard->form = 0;
        *side->said = (Header){side->form + office->failures, run->slots[command->identity], port->offer, slot};
        Pointer own = queue->driver ? side->outbox : (Pointer){0, (i64)side->sent};
        side->mailbox = slot == IN_THE_MESSAGE ? own : port->outboxes[slot];
    }
    if (move_all(run, command->moves, (const i64 *)command + command->length, sides)) return RAISED;
    for (Side *side = sides; queue->driver && side < end; side++)
        if (checked(run, dispatch(run, side), 0)) return RAISED;
    office->count++;
    office->under_way = transfer;
    transfer->stage = 0;
    return start_stage(run, transfer);
}

/* It polls, since MPI's own waits neither yield the core nor give up. */
static int await_stages(Execution *run, Transfer *transfer, i64 patience) {
    for (i64 start = 0, asked = 0; transfer->stage < transfer->stage_count;) {
        const Stage *stage = transfer->stages + transfer->stage;
        int are_done, status = transfer->test(stage->count, stage->requests, &are_done, transfer->statuses);
        if (status) return ask(run, transfer, "refuse", status);
        if (are_done) {
            if (++transfer->stage < transfer->stage_count && start_stage(run, transfer)) return RAISED;
            continue;
        }
        if (!start) start = nanoseconds();
        i64 waited = nanoseconds() - start;
        if (waited > patience) break;
        if (waited > YIELD_NANOSECONDS) nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, 0);
        else if (waited > SPIN_NANOSECONDS) sched_yield();
        if (waited < asked + POLL_NANOSECONDS) continue;
        if (ask(run, transfer, "check", asked = waited)) return RAISED;
        run->launch.is_due = 1;
        ask_if_due(&run->launch);
        if (run->launch.is_stopped) return RAISED;
    }
    return FINISHED;
}

static int is_as_expected(const Side *side, const Header *heard) {
    return heard->form == side->said->form && heard->identity == side->said->identity
        && heard->offer == side->port->offer_heard;
}

/* The block of a rank, among those that a reduction gathers. They begin with this rank's own. */
static const Header *block_of(const Transfer *transfer, i64 rank) {
    i64 place = (rank - transfer->rank + transfer->ranks) % transfer->ranks;
    return (const Header *)((const char *)transfer->sides->said + place * transfer->block_bytes);
}

/* In the order of the ranks, with NumPy's rules for NaN. Integers wrap, as `wrapping` does. */
#define COMBINE(type, wrapping) \
    for (i64 n = 0; n < side->nbytes / (i64)sizeof(type); n++) { \
        type a = ((const type *)(block_of(transfer, 0) + 1))[n]; \
        for (i64 rank = 1; rank < transfer->ranks; rank++) { \
            type b = ((const type *)(block_of(transfer, rank) + 1))[n]; \
            a = operation == SUM ? (type)((wrapping)a + (wrapping)b) \
                : operation == PRODUCT ? (type)((wrapping)a * (wrapping)b) \
                : a != a || (operation == LEAST ? a < b : a > b) ? a : b; \
        } \
        ((type *)side->received)[n] = a; \
    }

static int combine(Execution *run, Transfer *transfer) {
    const Side *side = transfer->sides;
    i64 operation = transfer->operation, are_alike = 1;
    for (i64 rank = 0; rank < transfer->ranks; rank++) are_alike &= is_as_expected(side, block_of(transfer, rank));
    if (!are_alike && ask(run, transfer, "review", 0)) return RAISED;
    switch (transfer->type) {
        case 'd': COMBINE(double, double) break;
        case 'f': COMBINE(float, float) break;
        case 'q': COMBINE(int64_t, uint64_t) break;
        case 'i': COMBINE(int32_t, uint32_t) break;
        default: return ask(run, transfer, "combine", 0);
    }
    return FINISHED;
}

/* Finds a side's message where it has arrived, and brings it within the reach of the queue.
 * That is the one that sent the transfer, or else the host's. */
static int collect(Execution *run, Transfer *transfer, Side *side) {
    Queue *queue = run->queue;
    i64 slot = side->heard->slot;
    int is_shared = slot != IN_THE_MESSAGE, is_senders = queue == transfer->office->queue;
    if (is_senders && is_shared && side->reaches_port) {
        side->mailbox = side->port->their_outboxes[slot];
        return checked(run, queue->driver->follow(queue, side->port->their_packed[slot]), 0);
    }
    side->mailbox = queue->driver ? side->inbox : (Pointer){0, (i64)side->received};
    if (is_senders && !is_shared && side->road == BY_DEVICE) return FINISHED;
    if ((is_shared || side->road == BY_DEVICE) && ask(run, transfer, "download", side - transfer->sides))
        return RAISED;
    if (!queue->driver || !side->nbytes) return FINISHED;
    int status = queue->driver->write(queue, side->inbox, side->received, side->nbytes);
    /* The next message must not land before that is done. Other roads wait before they send. */
    if (!status && side->road == BY_SHARING) status = queue->driver->read(queue, &(char){0}, side->inbox, 1);
    return checked(run, status, 0);
}

static int receive_messages(Execution *run, const ReceiveCommand *command) {
    Transfer *transfer = command->transfer;
    if (transfer->office->under_way != transfer) return FINISHED;
    if (await_stages(run, transfer, command->patience)) return RAISED;
    if (transfer->stage < transfer->stage_count) return FINISHED;
    transfer->office->under_way = 0;

    Side *sides = transfer->sides, *end = sides + transfer->side_count;
    int is_usual = 1;
    for (Side *side = sides; side < end; side++) is_usual &= is_as_expected(side, side->heard);
    if (transfer->operation ? combine(run, transfer) : !is_usual && ask(run, transfer, "review", 0))
        return RAISED;
    for (Side *side = sides; side < end; side++)
        if (collect(run, transfer, side)) return RAISED;
    if (move_all(run, command->moves, (const i64 *)command + command->length, sides)) return RAISED;
    /* A loop of many short waits may get every nudge in here, where it does nothing. */
    if (pthread_equal(pthread_self(), run->launch.caller)) ask_if_due(&run->launch);
    return run->launch.is_stopped ? RAISED : FINISHED;
}

static int communicate(Execution *run, const i64 *command) {
    Post *post = pthread_getspecific(post_key);
    pthread_setspecific(post_key, 0); /* nothing may jump out of MPI */
    int outcome = *command == MOVE    ? move(run, (const MoveCommand *)command, 0)
                  : *command == ON    ? on_queue(run, (const OnCommand *)command)
                  : *command == UNTIL ? end_if_set(run, (const UntilCommand *)command)
                  : *command == SEND  ? send_messages(run, (const SendCommand *)command)
                                      : receive_messages(run, (const ReceiveCommand *)command);
    pthread_setspecific(post_key, post);
    return outcome;
}
