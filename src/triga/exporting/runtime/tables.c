/* @mark@: the command lists of each kernel, and the library's functions. */
#pragma GCC visibility push(default)
#include "../@library@.h"
#pragma GCC visibility pop

@types@
static int suits_processor(void) { return @processor@; }

const Build triga_build = {
    suits_processor,
    @device_name@,
    @is_for_gpu@,
    (const char *const[]){@rank_variables@},
    (const char *const[]){@fallbacks@},
};

const char *@library@_error(void) { return triga_error(); }
int @library@_enter(triga_array array) { return triga_enter(&array); }
int @library@_exit(triga_array array) { return triga_exit(&array); }
int @library@_update_host(triga_array array) { return triga_update_host(&array); }
int @library@_update_device(triga_array array) { return triga_update_device(&array); }
int @library@_device_array(triga_array array, triga_array *on_device) {
    return triga_device_array(&array, on_device);
}
int @library@_wait(void) { return triga_wait(); }
int @library@_set_device(int number) { return triga_set_device(number); }
int @library@_set_stream(void *stream) { return triga_set_stream(stream); }
@tables@