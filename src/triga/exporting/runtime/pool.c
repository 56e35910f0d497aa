/* Memory for temporaries and copies. The next call mostly wants the same blocks again, and a new
 * one costs a system call or a wait for the GPU. So they are kept until one of another size is due.
 */

/* `host.c`, `cuda.c` or `opencl.c` defines these. */
static int allocate(i64 nbytes, Pointer *block); /* returns whether there was room */
static void release(Pointer block);

typedef struct Block { struct Block *next; Pointer at; i64 nbytes; int is_taken; } Block;

static Block *blocks;
static pthread_mutex_t pool_mutex = PTHREAD_MUTEX_INITIALIZER;

static void release_idle_blocks(i64 most_bytes) {
    for (Block **link = &blocks, *block; (block = *link);) {
        if (block->is_taken || block->nbytes > most_bytes) {
            link = &block->next;
            continue;
        }
        *link = block->next;
        release(block->at);
        free(block);
    }
}

static Block *new_block(i64 nbytes) {
    Block *block = malloc(sizeof *block);
    release_idle_blocks(nbytes);
    if (block && !allocate(nbytes, &block->at)) {
        release_idle_blocks(INT64_MAX);
        if (!allocate(nbytes, &block->at)) return free(block), (Block *)0;
    }
    if (block) *block = (Block){blocks, block->at, nbytes}, blocks = block;
    return block;
}

static int take(i64 nbytes, Pointer *at, const char *purpose) {
    i64 needed = nbytes > 0 ? (nbytes + 3) / 4 * 4 : 4; /* an atomic on a byte swaps a whole word */
    Block *best = 0;
    pthread_mutex_lock(&pool_mutex);
    for (Block *block = blocks; block; block = block->next) {
        int suits = !block->is_taken && block->nbytes >= needed && block->nbytes / 4 <= needed;
        if (suits && (!best || block->nbytes < best->nbytes)) best = block;
    }
    if (best || (best = new_block(needed))) best->is_taken = 1, *at = best->at;
    pthread_mutex_unlock(&pool_mutex);
    if (best) return TRIGA_OK;
    return fail(TRIGA_OUT_OF_MEMORY, "MemoryError: there is no room for the %lld bytes of %s",
                (long long)nbytes, purpose);
}

static void give_back(Pointer *at) {
    if (!at->memory && !at->address) return;
    pthread_mutex_lock(&pool_mutex);
    for (Block *block = blocks; block; block = block->next)
        if (block->at.memory == at->memory && block->at.address == at->address) block->is_taken = 0;
    pthread_mutex_unlock(&pool_mutex);
    *at = (Pointer){0};
}

static void empty_pool(void) {
    pthread_mutex_lock(&pool_mutex);
    release_idle_blocks(INT64_MAX);
    pthread_mutex_unlock(&pool_mutex);
}
