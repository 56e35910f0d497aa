/* @mark@, for the device "@device@". Link with -l@library@.
 *
 * Each function returns TRIGA_OK, which is zero, or an error that @library@_error() explains.
 * Returned numbers and arrays follow the arguments, and a null pointer leaves one out. An array is
 * returned into one of its shape; or else into a zeroed triga_array, whose data you then free.
 */
#ifndef TRIGA_LIBRARY_@library@_H
#define TRIGA_LIBRARY_@library@_H

@array@
#ifdef __cplusplus
extern "C" {
#endif

@kernels@

/* The message of this thread's latest error. */
const char *@library@_error(void);

/* Copies an array to the device, and keeps it there until an exit has matched each enter. Calls use
 * that copy, for its sections too. Any other array is copied for each call. The last exit copies
 * it back, if a kernel has changed it since the host had all of it. On the CPU these do nothing. */
int @library@_enter(triga_array array);
int @library@_exit(triga_array array);

/* These copy an entered array, or a section of one. */
int @library@_update_host(triga_array array);
int @library@_update_device(triga_array array);

/* Where an entered array is on the device, for MPI or for another library. */
int @library@_device_array(triga_array array, triga_array *on_device);

/* Waits for the kernels so far. A call that needs nothing back returns before its kernel ends. */
int @library@_wait(void);

/* Before any other call. Otherwise the GPU is the calling thread's, or else this MPI rank's. */
int @library@_set_device(int number);

/* A CUDA stream or an OpenCL command queue for all later work, or null for the default. */
int @library@_set_stream(void *stream);

#ifdef __cplusplus
}
#endif
#endif
