/* A library for the CPU. Arrays are used where they lie, so there is nothing to enter. */
#include <sys/mman.h>

enum { IS_ON_HOST = 1, LINE_BYTES = 64, HUGE_PAGE_BYTES = 2 << 20 };

static _Thread_local int failure; /* of a routine */

static int allocate(i64 nbytes, Pointer *block) {
    void *memory;
    if (posix_memalign(&memory, LINE_BYTES, nbytes)) return 0;
#ifdef MADV_HUGEPAGE
    i64 first_page = ((i64)memory + 4095) & -4096;
    if (nbytes >= 2 * HUGE_PAGE_BYTES) madvise((void *)first_page, nbytes - 4096, MADV_HUGEPAGE);
#endif
    *block = (Pointer){0, (i64)memory};
    return 1;
}

static void release(Pointer block) { free((void *)block.address); }

__attribute__((destructor)) static void unload(void) { empty_pool(); }

static int transfer(Pointer to, Pointer from, i64 width, i64 height, i64 pitch) {
    for (i64 row = 0; row < height; row++)
        memcpy((char *)to.address + row * pitch, (char *)from.address + row * pitch, width);
    return TRIGA_OK;
}

static int begin_call(void) {
    if (triga_build.suits_processor()) return TRIGA_OK;
    return fail(TRIGA_DEVICE_ERROR, "DeviceError: this processor lacks instructions that the "
                "library was built with: export it here, or with TRIGA_CC naming an older -march");
}

static void end_call(void) {}

static int place_operands(const Entry *entry, const triga_array *const *arrays, Operand *operands) {
    for (int n = 0; n < entry->parameter_count; n++)
        if (operands[n].given.memory)
            return fail(TRIGA_BAD_ARGUMENT,
                        "ValueError: %s has a `buffer`, which only OpenCL takes",
                        entry->parameters[n].name);
    return TRIGA_OK;
}

static int settle_operands(Operand *operands, int count, int status) {
    for (int n = 0; n < count; n++)
        if (operands[n].is_written) tidy_logicals(operands + n);
    return status;
}

static int checked(Execution *run, int status, const Kernel *kernel) { return FINISHED; }

static int run_list(const Way *way, i64 *slots, char *answer) {
    failure = TRIGA_OK;
    run_on_host((List *)way->list, slots, answer);
    return failure;
}

static int is_valid(const triga_array *array) {
    return describe(&(Operand){0}, array, "the array");
}

int triga_enter(const triga_array *array) { return is_valid(array); }
int triga_exit(const triga_array *array) { return is_valid(array); }
int triga_update_host(const triga_array *array) { return is_valid(array); }
int triga_update_device(const triga_array *array) { return is_valid(array); }
int triga_device_array(const triga_array *array, triga_array *found) {
    return is_valid(memmove(found, array, sizeof *array));
}
int triga_set_device(int number) { return TRIGA_OK; }
int triga_set_stream(void *stream) { return TRIGA_OK; }
int triga_wait(void) { return TRIGA_OK; }
