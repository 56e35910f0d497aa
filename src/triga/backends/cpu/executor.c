/* Runs command lists, which `commands.py` explains and `executor.py` assembles.
 *
 * A list is an array of 64-bit words. Its operands are the numbers of slots. A run copies the
 * constants into fresh slots, adds the parameters, works out the formulas and tests the guards, and
 * only then starts on the commands. So a list that does not fit has changed nothing.
 *
 * This file is compiled after `queue.h`, `watchdog.c` and `team.c`, and before its *caller*: that is
 * `python.c`, or the runtime of an exported library. So nothing here may use Python.
 */
#include <stdlib.h>
#include <string.h>

enum { SERIAL, STATUS, FRAME = 3, FIRST_PARAMETER = 5 };
enum { ADD, MUL, FLOORDIV, MAX, WITHIN, APART };
enum { LAUNCH, CALL, REPEAT, ROUTINE, MOVE, SEND, RECEIVE, ON, UNTIL };
enum { FINISHED, FAILED, RAISED }; /* a kernel fails, and the caller raises */
enum { MOST_TURNS_UNSEEN = 64, MOST_TURNS_AHEAD = 2048, POLL_NANOSECONDS = 100000000 };
enum { REQUEST_WORDS = 32 }; /* as `requests.py` lays them out. The first is zero for none */
#define LOOP_ENDED 0xffffffffu

typedef struct {
    i64 slot_count, step_count, command_words, array_count;
    i64 frame_bytes, report_bytes, can_fail, is_replayed;
    i64 rest[]; /* each array's dimensions, the slots, the steps and the commands */
} List;

typedef struct { i64 operation, target, left, right; } Instruction;

typedef struct {
    i64 kind, length, function, groups[3], size[3], pointer_count, word_count;
    i64 frame; /* is added to its second pointer */
    i64 operands[];
} LaunchCommand;

typedef struct { i64 kind, length, function; } CallCommand;

typedef struct { i64 kind, length, request, foreseen; i64 rest[]; /* those slots, a launch, a body */ } RoutineCommand;

typedef struct {
    i64 kind, length, turns, can_end;
    i64 may_run_ahead; /* its body does nothing at all once the status block is set */
    i64 graph_turns, least_turns_for_graph, graph; /* zeros, or where its `Graph` is in the list */
    i64 body[];
} RepeatCommand;

/* It holds the values that the slots had, so it serves only while they stay the same. */
typedef struct { void *handle; i64 slots[]; } Graph;

typedef struct Execution {
    List *list;
    Queue *queue;
    i64 *slots;
    Launch launch;
    i64 last_poll;
    int (*communicate)(struct Execution *, const i64 *command); /* does those from `MOVE` on */
} Execution;

static int execute(Execution *run, const i64 *commands, const i64 *end);

/* The caller defines these. `checked` raises what a driver's status stands for, unless it is zero.
 * `call` calls a function with the stream, or else carries out a request for a library's routine. */
static int checked(Execution *run, int status, const Kernel *kernel);
static int call(Execution *run, void *function, const i64 *request);

/* Binding. */

static int are_apart(const i64 *a, const i64 *b) {
    return a[0] != b[0] || a[3] <= b[2] || b[3] <= a[2] || a[3] <= a[2] || b[3] <= b[2];
}

/* Returns whether the guards hold. Formulas are exact, so one that overflows fails too. */
static int bind(const List *list, i64 *slots) {
    const Instruction *step = (const Instruction *)(list->rest + list->array_count + list->slot_count);
    for (const Instruction *end = step + list->step_count; step < end; step++) {
        i64 a = slots[step->left], b = slots[step->right], *target = slots + step->target;
        switch (step->operation) {
            case ADD: if (__builtin_add_overflow(a, b, target)) return 0; break;
            case MUL: if (__builtin_mul_overflow(a, b, target)) return 0; break;
            case FLOORDIV:
                if (!b || (b == -1 && a == INT64_MIN)) return 0;
                *target = a / b - (a % b && (a ^ b) < 0);
                break;
            case MAX: *target = a < b ? b : a; break;
            case WITHIN: if (*target < a || *target > b) return 0; break;
            case APART: if (!are_apart(slots + step->left, slots + step->right)) return 0; break;
        }
    }
    return 1;
}

/* Commands. These run without the GIL. */

static Pointer pointer_at(const Execution *run, i64 slot) {
    return (Pointer){run->slots[slot], run->slots[slot + 1]};
}

static int launch_on_host(Execution *run, const Kernel *kernel) {
    i64 block[kernel->pointer_count + kernel->word_count];
    for (i64 n = 0; n < kernel->pointer_count; n++) block[n] = kernel->pointers[n].address;
    memcpy(block + kernel->pointer_count, kernel->words, 8 * kernel->word_count);
    if (run->queue->is_parallel && kernel->groups[0] > 1)
        deal(kernel->function, block, kernel->groups[0]);
    else
        deal_serially(kernel->function, block, kernel->groups[0]);
    uint32_t code = *(uint32_t *)run->slots[STATUS + 1];
    return code && code != LOOP_ENDED ? FAILED : FINISHED;
}

static int launch(Execution *run, const LaunchCommand *command) {
    const i64 *slots = run->slots, *operand = command->operands;
    Pointer pointers[command->pointer_count];
    i64 words[command->word_count + 1];
    Kernel kernel = {(void *)command->function, {0}, {0}, command->pointer_count,
                     command->word_count, pointers, words};
    for (int d = 0; d < 3; d++) {
        if ((kernel.groups[d] = slots[command->groups[d]]) <= 0) return FINISHED;
        kernel.size[d] = command->size[d];
    }
    for (i64 n = 0; n < kernel.pointer_count; n++, operand += 2)
        pointers[n] = (Pointer){slots[operand[0]], slots[operand[1]]};
    if (command->frame) pointers[1].address += command->frame;
    for (i64 n = 0; n < kernel.word_count; n++) words[n] = slots[operand[n]];
    const Driver *driver = run->queue->driver;
    if (!driver) return launch_on_host(run, &kernel);
    return checked(run, driver->launch(run->queue, &kernel), &kernel);
}

/* The CPU stops at a failure. On a GPU, a status block other than the stream's own is a gate. */
static int may_have_failed(const Execution *run) {
    Pointer status = pointer_at(run, STATUS), own = run->queue->scratch;
    int is_own = status.memory == own.memory && status.address == own.address;
    int has_gate = (status.memory || status.address) && !is_own;
    return run->queue->driver && (run->list->can_fail || has_gate);
}

static int serve(Execution *run, const RoutineCommand *command, const i64 *request) {
    const i64 *launch = command->rest + command->foreseen, *body = launch + launch[1];
    const i64 *end = (const i64 *)command + command->length;
    return !*request ? FINISHED : body < end ? execute(run, body, end) : call(run, 0, request);
}

static int routine(Execution *run, const RoutineCommand *command) {
    Queue *queue = run->queue;
    const Driver *driver = queue->driver;
    Pointer place = {run->slots[FRAME], run->slots[FRAME + 1] + command->request};
    i64 copy[REQUEST_WORDS], *request = driver ? copy : (i64 *)place.address;
    if (command->foreseen && !may_have_failed(run)) {
        for (i64 n = 0; n < command->foreseen; n++) copy[n] = run->slots[command->rest[n]];
        return serve(run, command, copy);
    }
    *request = 0;
    int outcome = driver ? checked(run, driver->clear(queue, place, 8), 0) : FINISHED;
    if (!outcome) outcome = launch(run, (const LaunchCommand *)(command->rest + command->foreseen));
    if (!outcome && driver) outcome = checked(run, driver->read(queue, copy, place, sizeof copy), 0);
    return outcome ? outcome : serve(run, command, request);
}

/* Waits for the status block, and tells whether the loop is over. A clean end clears the block. */
static int look(Execution *run, int *is_over) {
    Queue *queue = run->queue;
    Pointer status = pointer_at(run, STATUS);
    uint32_t code = 0;
    if (!queue->driver)
        code = *(uint32_t *)status.address;
    else if (checked(run, queue->driver->read(queue, &code, status, sizeof code), 0))
        return RAISED;
    *is_over = code != 0;
    if (code != LOOP_ENDED) return code ? FAILED : FINISHED;
    if (queue->driver) return checked(run, queue->driver->clear(queue, status, 16), 0);
    memset((void *)status.address, 0, 16);
    return FINISHED;
}

static i64 nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* A loop on a GPU holds its thread here, where no signal can stop it, so it asks now and then. */
static int poll(Execution *run, const RepeatCommand *loop) {
    i64 now = nanoseconds();
    if (!run->last_poll) run->last_poll = now;
    if (now < run->last_poll + POLL_NANOSECONDS) return FINISHED;
    run->last_poll = now;
    int is_over, outcome = run->list->can_fail && !loop->can_end ? look(run, &is_over) : FINISHED;
    run->launch.is_due = !outcome;
    ask_if_due(&run->launch);
    return run->launch.is_stopped ? RAISED : outcome;
}

/* Lets the device catch up now and then, or its queue might grow without end. */
static int keep_pace(Execution *run, i64 turns) {
    Queue *queue = run->queue;
    if (!queue->driver || (queue->turns_ahead += turns) < MOST_TURNS_AHEAD) return FINISHED;
    queue->turns_ahead = 0;
    return checked(run, queue->driver->read(queue, &(char){0}, queue->scratch, 1), 0);
}

static int take_turn(Execution *run, const RepeatCommand *loop) {
    return execute(run, loop->body, (const i64 *)loop + loop->length);
}

static int capture(Execution *run, const RepeatCommand *loop, Graph *graph) {
    Queue *queue = run->queue;
    run->queue = queue->recorder;
    int outcome = checked(run, queue->driver->begin_graph(run->queue), 0);
    if (!outcome) {
        for (i64 turn = 0; turn < loop->graph_turns && !outcome; turn++) outcome = take_turn(run, loop);
        int status = queue->driver->end_graph(run->queue, outcome ? 0 : &graph->handle);
        outcome = outcome ? outcome : checked(run, status, 0);
    }
    run->queue = queue;
    return outcome;
}

/* The graph of some turns, if there is one for these slots or if `expected` turns pay for one. */
static int find_graph(Execution *run, const RepeatCommand *loop, i64 expected, void **handle) {
    Graph *graph = (Graph *)((i64 *)run->list + loop->graph);
    i64 nbytes = 8 * run->list->slot_count;
    if (run->list->is_replayed) graph->slots[FIRST_PARAMETER] = run->slots[FIRST_PARAMETER];
    if (!graph->handle || memcmp(graph->slots, run->slots, nbytes)) {
        if (expected < loop->least_turns_for_graph) return FINISHED;
        if (capture(run, loop, graph)) return RAISED;
        memcpy(graph->slots, run->slots, nbytes);
    }
    *handle = graph->handle;
    return FINISHED;
}

static int repeat(Execution *run, const RepeatCommand *loop) {
    const Driver *driver = run->queue->driver;
    i64 turns = run->slots[loop->turns], next_look = 0;
    int outcome = FINISHED, is_over = 0, runs_ahead = driver && loop->may_run_ahead;
    void *graph = 0;
    for (i64 turn = 0; turn < turns && !outcome;) {
        if (turn >= next_look) {
            /* Turns beyond the end are wasted, so they are kept to a part of those that were not. */
            i64 unseen = !loop->can_end ? MOST_TURNS_UNSEEN : runs_ahead ? 2 + turn / 4 : 1;
            next_look = turn + (unseen < MOST_TURNS_UNSEEN ? unseen : MOST_TURNS_UNSEEN);
            if (loop->can_end && (turn || !runs_ahead)) outcome = look(run, &is_over);
            if (!outcome && !is_over && driver && turn) outcome = poll(run, loop);
            if (!outcome && !is_over && loop->graph && !graph)
                outcome = find_graph(run, loop, loop->can_end ? turn : turns, &graph);
            if (outcome || is_over) return outcome;
        }
        int takes_graph = graph && loop->graph_turns <= turns - turn;
        i64 taken = takes_graph ? loop->graph_turns : 1;
        if (keep_pace(run, taken)) return RAISED;
        if (takes_graph)
            outcome = checked(run, driver->launch_graph(run->queue, graph), 0);
        else
            outcome = take_turn(run, loop);
        turn += taken;
    }
    return outcome || !loop->can_end ? outcome : look(run, &is_over);
}

static int execute(Execution *run, const i64 *command, const i64 *end) {
    int outcome = FINISHED;
    for (; command < end && !outcome; command += command[1]) {
        if (*command == LAUNCH) outcome = launch(run, (const LaunchCommand *)command);
        if (*command == CALL) outcome = call(run, (void *)((const CallCommand *)command)->function, 0);
        if (*command == ROUTINE) outcome = routine(run, (const RoutineCommand *)command);
        if (*command == REPEAT) outcome = repeat(run, (const RepeatCommand *)command);
        if (*command >= MOVE) outcome = run->communicate(run, command);
    }
    return outcome;
}

static int execute_all(Execution *run) {
    const List *list = run->list;
    const i64 *commands = list->rest + list->array_count + list->slot_count + 4 * list->step_count;
    return execute(run, commands, commands + list->command_words);
}
