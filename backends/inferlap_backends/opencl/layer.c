/* An OpenCL layer that appends each kernel launch and each copy to a file, for `inferlap trace`.
 *
 *   cc -shared -fPIC -O2 -Wl,-z,nodelete layer.c -o libinferlap_trace.so
 *   OPENCL_LAYERS=$PWD/libinferlap_trace.so INFERLAP_TRACE_FILE=$PWD/trace.jsonl PROGRAM
 *
 * The file has a JSON object on each line. A command gets one line when it is queued and one when it ends, so a crash
 * leaves the name of what was running. Each line is one unbuffered append, so threads and processes can share the file.
 */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRACE_FORMAT 1
#define EXIT_WAIT_MS 1000
#define TEXT_BYTES 256

/* A copy: the loader may free its table while the driver still calls back. */
static cl_icd_dispatch next;
static int file = -1;
static atomic_uintptr_t last_id;
static atomic_long unfinished;
static atomic_int waiting_pid;

/* The file */

__attribute__((format(printf, 1, 2))) static void record(const char *format, ...) {
    char *line;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&line, format, values);
    va_end(values);
    if (length < 0) return;
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    if (write(file, line, length) != length && !atomic_flag_test_and_set(&warned))
        perror("inferlap trace: the trace is incomplete");
    free(line);
}

/* Makes the text fit to stand between JSON's quotes. */
static const char *quotable(char *text) {
    for (char *at = text; *at; at++)
        if (*at == '"' || *at == '\\' || (unsigned char)*at < ' ') *at = '?';
    return text;
}

static const char *json_sizes(char *text, cl_uint count, const size_t *sizes) {
    if (!sizes || !count) return "null";
    int length = 0;
    for (cl_uint axis = 0; axis < count && axis < 3; axis++)
        length += sprintf(text + length, "%c%zu", axis ? ',' : '[', sizes[axis]);
    strcpy(text + length, "]");
    return text;
}

/* Following a command to its end */

static void CL_CALLBACK on_end(cl_event event, cl_int error, void *id) {
    const cl_profiling_info moments[] = {
        CL_PROFILING_COMMAND_QUEUED, CL_PROFILING_COMMAND_START, CL_PROFILING_COMMAND_END};
    cl_ulong ns[3] = {0};
    for (int each = 0; each < 3 && !error; each++)
        error = next.clGetEventProfilingInfo(event, moments[each], sizeof *ns, &ns[each], NULL);
    record("{\"is\":\"end\",\"pid\":%d,\"id\":%" PRIuPTR ",\"error\":%d,\"queued_ns\":%" PRIu64
           ",\"start_ns\":%" PRIu64 ",\"end_ns\":%" PRIu64 "}\n",
           getpid(), (uintptr_t)id, error, (uint64_t)ns[0], (uint64_t)ns[1], (uint64_t)ns[2]);
    next.clReleaseEvent(event);
    unfinished--;
}

/* A driver may call `on_end` after clFinish has returned. A forked child has no driver threads to wait for. */
static void wait_for_ends(void) {
    for (int ms = 0; ms < EXIT_WAIT_MS && unfinished > 0 && waiting_pid == getpid(); ms++) usleep(1000);
}

/* Takes over our reference to the event, and gives the program one of its own if it asked for the event. */
static void follow(uintptr_t id, cl_event event, cl_event *wanted) {
    if (wanted) {
        next.clRetainEvent(event);
        *wanted = event;
    }
    /* Registered this late, it runs before the exit handlers that take the driver down. */
    if (!atomic_exchange(&waiting_pid, getpid())) atexit(wait_for_ends);
    unfinished++;
    cl_int error = next.clSetEventCallback(event, CL_COMPLETE, on_end, (void *)id);
    if (error) on_end(event, error, (void *)id);
}

/* Queues: every one gets profiling */

static cl_command_queue note_queue(cl_command_queue queue, cl_device_id device) {
    if (!queue) return NULL;
    char name[TEXT_BYTES] = "";
    next.clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    record("{\"is\":\"queue\",\"pid\":%d,\"queue\":\"%p\",\"device\":\"%s\"}\n",
           getpid(), (void *)queue, quotable(name));
    return queue;
}

static cl_command_queue create_queue(cl_context context, cl_device_id device, cl_command_queue_properties flags,
                                     cl_int *error) {
    return note_queue(next.clCreateCommandQueue(context, device, flags | CL_QUEUE_PROFILING_ENABLE, error), device);
}

static cl_command_queue create_queue_with(cl_context context, cl_device_id device, const cl_queue_properties *given,
                                          cl_int *error) {
    size_t count = 0;
    while (given && given[count]) count += 2;
    cl_queue_properties all[count + 3];
    all[0] = CL_QUEUE_PROPERTIES;
    all[1] = CL_QUEUE_PROFILING_ENABLE;
    size_t end = 2;
    for (size_t at = 0; at < count; at += 2) {
        if (given[at] == CL_QUEUE_PROPERTIES) {
            all[1] |= given[at + 1];
        } else {
            all[end++] = given[at];
            all[end++] = given[at + 1];
        }
    }
    all[end] = 0;
    return note_queue(next.clCreateCommandQueueWithProperties(context, device, all, error), device);
}

/* Every command's last three parameters. */
#define EVENTS cl_uint waits, const cl_event *wait_list, cl_event *wanted

/* Kernels */

static void note_kernel(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *global,
                        const size_t *local, cl_event event, cl_event *wanted) {
    size_t length = 0;
    next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, 0, NULL, &length);
    char *name = calloc(length + 1, 1), global_text[TEXT_BYTES], local_text[TEXT_BYTES];
    if (name) next.clGetKernelInfo(kernel, CL_KERNEL_FUNCTION_NAME, length, name, NULL);
    uintptr_t id = ++last_id;
    record("{\"is\":\"kernel\",\"pid\":%d,\"id\":%" PRIuPTR ",\"queue\":\"%p\",\"name\":\"%s\",\"global\":%s,"
           "\"local\":%s}\n",
           getpid(), id, (void *)queue, name ? quotable(name) : "", json_sizes(global_text, axes, global),
           json_sizes(local_text, axes, local));
    free(name);
    follow(id, event, wanted);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                     const size_t *global, const size_t *local, EVENTS) {
    cl_event event;
    cl_int error = next.clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local, waits, wait_list, &event);
    if (!error) note_kernel(queue, kernel, axes, global, local, event, wanted);
    return error;
}

static cl_int launch_task(cl_command_queue queue, cl_kernel kernel, EVENTS) {
    const size_t one = 1;
    cl_event event;
    cl_int error = next.clEnqueueTask(queue, kernel, waits, wait_list, &event);
    if (!error) note_kernel(queue, kernel, 1, &one, &one, event, wanted);
    return error;
}

/* Copies */

static void note_copy(cl_command_queue queue, const char *name, size_t bytes, cl_event event, cl_event *wanted) {
    uintptr_t id = ++last_id;
    record("{\"is\":\"copy\",\"pid\":%d,\"id\":%" PRIuPTR ",\"queue\":\"%p\",\"name\":\"%s\",\"bytes\":%zu}\n",
           getpid(), id, (void *)queue, name, bytes);
    follow(id, event, wanted);
}

static size_t volume(const size_t *region) { return region[0] * region[1] * region[2]; }

static size_t image_bytes(cl_mem image, const size_t *region) {
    size_t element = 0;
    next.clGetImageInfo(image, CL_IMAGE_ELEMENT_SIZE, sizeof element, &element, NULL);
    return element * volume(region);
}

/* The body of a wrapper: the arguments after `bytes` are those between the queue and the events. */
#define COPY(function, name, bytes, ...)                                          \
    cl_event event;                                                               \
    cl_int error = next.function(queue, __VA_ARGS__, waits, wait_list, &event);  \
    if (!error) note_copy(queue, name, bytes, event, wanted);                     \
    return error

#define MAP(function, bytes, ...)                                                          \
    cl_event event;                                                                        \
    cl_int error;                                                                          \
    void *mapped = next.function(queue, __VA_ARGS__, waits, wait_list, &event, &error);   \
    if (!error) note_copy(queue, "map", bytes, event, wanted);                             \
    if (status) *status = error;                                                           \
    return mapped

typedef const size_t *point;

static cl_int read_buffer(cl_command_queue queue, cl_mem from, cl_bool block, size_t at, size_t bytes, void *to,
                          EVENTS) {
    COPY(clEnqueueReadBuffer, "from_device", bytes, from, block, at, bytes, to);
}

static cl_int write_buffer(cl_command_queue queue, cl_mem to, cl_bool block, size_t at, size_t bytes, const void *from,
                           EVENTS) {
    COPY(clEnqueueWriteBuffer, "to_device", bytes, to, block, at, bytes, from);
}

static cl_int copy_buffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_at, size_t to_at, size_t bytes,
                          EVENTS) {
    COPY(clEnqueueCopyBuffer, "on_device", bytes, from, to, from_at, to_at, bytes);
}

#define RECT point origin, point origin2, point region, size_t row, size_t slice, size_t row2, size_t slice2
#define RECT_VALUES origin, origin2, region, row, slice, row2, slice2

static cl_int read_rect(cl_command_queue queue, cl_mem from, cl_bool block, RECT, void *to, EVENTS) {
    COPY(clEnqueueReadBufferRect, "from_device", volume(region), from, block, RECT_VALUES, to);
}

static cl_int write_rect(cl_command_queue queue, cl_mem to, cl_bool block, RECT, const void *from, EVENTS) {
    COPY(clEnqueueWriteBufferRect, "to_device", volume(region), to, block, RECT_VALUES, from);
}

static cl_int copy_rect(cl_command_queue queue, cl_mem from, cl_mem to, RECT, EVENTS) {
    COPY(clEnqueueCopyBufferRect, "on_device", volume(region), from, to, RECT_VALUES);
}

static cl_int read_image(cl_command_queue queue, cl_mem from, cl_bool block, point at, point region, size_t row,
                         size_t slice, void *to, EVENTS) {
    COPY(clEnqueueReadImage, "from_device", image_bytes(from, region), from, block, at, region, row, slice, to);
}

static cl_int write_image(cl_command_queue queue, cl_mem to, cl_bool block, point at, point region, size_t row,
                          size_t slice, const void *from, EVENTS) {
    COPY(clEnqueueWriteImage, "to_device", image_bytes(to, region), to, block, at, region, row, slice, from);
}

static cl_int copy_image(cl_command_queue queue, cl_mem from, cl_mem to, point from_at, point to_at, point region,
                         EVENTS) {
    COPY(clEnqueueCopyImage, "on_device", image_bytes(from, region), from, to, from_at, to_at, region);
}

static cl_int image_to_buffer(cl_command_queue queue, cl_mem from, cl_mem to, point from_at, point region,
                              size_t to_at, EVENTS) {
    COPY(clEnqueueCopyImageToBuffer, "on_device", image_bytes(from, region), from, to, from_at, region, to_at);
}

static cl_int buffer_to_image(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_at, point to_at,
                              point region, EVENTS) {
    COPY(clEnqueueCopyBufferToImage, "on_device", image_bytes(to, region), from, to, from_at, to_at, region);
}

static cl_int copy_shared(cl_command_queue queue, cl_bool block, void *to, const void *from, size_t bytes, EVENTS) {
    COPY(clEnqueueSVMMemcpy, "shared", bytes, block, to, from, bytes);
}

static void *map_buffer(cl_command_queue queue, cl_mem buffer, cl_bool block, cl_map_flags flags, size_t at,
                        size_t bytes, EVENTS, cl_int *status) {
    MAP(clEnqueueMapBuffer, bytes, buffer, block, flags, at, bytes);
}

static void *map_image(cl_command_queue queue, cl_mem image, cl_bool block, cl_map_flags flags, point at, point region,
                       size_t *row, size_t *slice, EVENTS, cl_int *status) {
    MAP(clEnqueueMapImage, image_bytes(image, region), image, block, flags, at, region, row, slice);
}

static cl_int unmap(cl_command_queue queue, cl_mem memory, void *mapped, EVENTS) {
    COPY(clEnqueueUnmapMemObject, "unmap", 0, memory, mapped);
}

/* What the loader calls. It passes on each function that `layer` leaves null. */

static cl_icd_dispatch layer = {
    .clCreateCommandQueue = create_queue,
    .clCreateCommandQueueWithProperties = create_queue_with,
    .clEnqueueNDRangeKernel = launch,
    .clEnqueueTask = launch_task,
    .clEnqueueReadBuffer = read_buffer,
    .clEnqueueWriteBuffer = write_buffer,
    .clEnqueueCopyBuffer = copy_buffer,
    .clEnqueueReadBufferRect = read_rect,
    .clEnqueueWriteBufferRect = write_rect,
    .clEnqueueCopyBufferRect = copy_rect,
    .clEnqueueReadImage = read_image,
    .clEnqueueWriteImage = write_image,
    .clEnqueueCopyImage = copy_image,
    .clEnqueueCopyImageToBuffer = image_to_buffer,
    .clEnqueueCopyBufferToImage = buffer_to_image,
    .clEnqueueSVMMemcpy = copy_shared,
    .clEnqueueMapBuffer = map_buffer,
    .clEnqueueMapImage = map_image,
    .clEnqueueUnmapMemObject = unmap,
};

CL_API_ENTRY cl_int CL_API_CALL clGetLayerInfo(cl_layer_info name, size_t size, void *value, size_t *size_needed) {
    const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
    if (name != CL_LAYER_API_VERSION || (value && size < sizeof version)) return CL_INVALID_VALUE;
    if (value) memcpy(value, &version, sizeof version);
    if (size_needed) *size_needed = sizeof version;
    return CL_SUCCESS;
}

static cl_int start(cl_uint target_entries, const cl_icd_dispatch *target, cl_uint *layer_entries,
                    const cl_icd_dispatch **dispatch) {
    const char *path = getenv("INFERLAP_TRACE_FILE");
    if (!path) path = "inferlap-trace.jsonl";
    if (file < 0) file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (file < 0) {
        perror(path);
        return CL_INVALID_VALUE;
    }
    char host[TEXT_BYTES] = "";
    gethostname(host, sizeof host - 1);
    record("{\"is\":\"process\",\"inferlap_trace\":%d,\"pid\":%d,\"host\":\"%s\"}\n",
           TRACE_FORMAT, getpid(), quotable(host));

    const cl_uint entries = sizeof layer / sizeof(void *);
    *layer_entries = entries < target_entries ? entries : target_entries;
    *dispatch = &layer;
    memcpy(&next, target, *layer_entries * sizeof(void *));
    return CL_SUCCESS;
}

CL_API_ENTRY cl_int CL_API_CALL clInitLayer(cl_uint target_entries, const cl_icd_dispatch *target,
                                            cl_uint *layer_entries, const cl_icd_dispatch **dispatch) {
    return start(target_entries, target, layer_entries, dispatch);
}

/* Newer loaders, such as the one in pyopencl's wheels, pass over a layer that lacks these two. */

CL_API_ENTRY cl_int CL_API_CALL clInitLayerWithProperties(cl_uint target_entries, const cl_icd_dispatch *target,
                                                          cl_uint *layer_entries, const cl_icd_dispatch **dispatch,
                                                          const cl_properties *properties) {
    (void)properties;
    return start(target_entries, target, layer_entries, dispatch);
}

CL_API_ENTRY cl_int CL_API_CALL clDeinitLayer(void) { return CL_SUCCESS; }
