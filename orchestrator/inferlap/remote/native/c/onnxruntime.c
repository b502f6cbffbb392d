/* ONNX Runtime on the CPU. Its C interface is one table of functions, in which no function ever changes its place. */
#include "runner.h"

enum { API_VERSION = 10, WARNINGS = 2, ERRORS = 3, PARALLEL = 1 };
enum {
    GetErrorMessage = 2, CreateEnv = 3, DisableTelemetryEvents = 6, CreateSession = 7, Run = 9,
    CreateSessionOptions = 10, SetOptimizedModelFilePath = 11, SetSessionExecutionMode = 13, EnableProfiling = 14,
    SetSessionLogSeverityLevel = 22, SetSessionGraphOptimizationLevel = 23, SetIntraOpNumThreads = 24,
    SetInterOpNumThreads = 25, SessionGetOutputCount = 31, SessionGetOutputName = 37, CreateTensorAsOrtValue = 48,
    IsTensor = 50, GetTensorMutableData = 51, GetTensorElementType = 60, GetDimensionsCount = 61, GetDimensions = 62,
    GetTensorTypeAndShape = 65, GetAllocatorWithDefaultOptions = 78, ReleaseValue = 96,
    ReleaseTensorTypeAndShapeInfo = 99, SessionEndProfiling = 110, AddSessionConfigEntry = 130,
};
/* numpy's type for each of ONNX's. */
static const char *const types[] = {
    [1] = "f4", "u1", "i1", "u2", "i2", "i4", "i8", [9] = "b1", "f2", "f8", "u4", "u8", "c8", "c16"};

#define OPTIMISED "optimised.onnx"

static void *const *table;
static void *environment, *allocator, *timed, *profiled, **inputs, **outputs;
static const char **input_names, **output_names;
static size_t input_count, output_count;

/* Calls a function of the table, whose parameters have these types, and ends the trial if it returns an error. */
#define CALL(function, parameters, ...) check(((void *(*)parameters)table[function])(__VA_ARGS__))
#define RELEASE(function, thing) ((void (*)(void *))table[function])(thing)

static void check(void *error) {
    if (error) refused("%s", ((const char *(*)(void *))table[GetErrorMessage])(error));
}

static const char *bind(void *library) {
    typedef struct { void *const *(*table)(uint32_t version); const char *(*version)(void); } Base;
    const Base *base = ((const Base *(*)(void))required(library, onnxruntime.symbol))();
    if (!(table = base->table(API_VERSION))) lacking("onnxruntime %s is too old. Give 1.10 or later.", base->version());
    CALL(CreateEnv, (int, const char *, void **), WARNINGS, "inferlap", &environment);
    CALL(DisableTelemetryEvents, (void *), environment);
    CALL(GetAllocatorWithDefaultOptions, (void **), &allocator);
    return base->version();
}

static void *new_session(bool with_profile) {
    void *options, *session;
    CALL(CreateSessionOptions, (void **), &options);
    CALL(SetIntraOpNumThreads, (void *, int), options, (int)number_setting("threads"));
    CALL(SetSessionGraphOptimizationLevel, (void *, int), options, (int)number_setting("optimization"));
    if (number_setting("inter_op_threads") > 1) {
        CALL(SetSessionExecutionMode, (void *, int), options, PARALLEL);
        CALL(SetInterOpNumThreads, (void *, int), options, (int)number_setting("inter_op_threads"));
    }
    for (int each = 0; nth_setting("key", each); each++) {
        const char *key = nth_setting("key", each), *value = nth_setting("value", each);
        CALL(AddSessionConfigEntry, (void *, const char *, const char *), options, key, value);
    }
    if (with_profile) {
        CALL(EnableProfiling, (void *, const char *), options, "profile");
        CALL(SetSessionLogSeverityLevel, (void *, int), options, ERRORS);
        CALL(SetOptimizedModelFilePath, (void *, const char *), options, OPTIMISED);
    }
    CALL(CreateSession, (void *, const char *, void *, void **), environment, setting("model"), options, &session);
    return session;
}

static void open_model(int count) {
    timed = new_session(false);
    inputs = allocate((input_count = count) * sizeof *inputs), input_names = allocate(count * sizeof *input_names);
    while (nth_setting("output", (int)output_count)) output_count++;
    if (!output_count) CALL(SessionGetOutputCount, (void *, size_t *), timed, &output_count);
    outputs = allocate(output_count * sizeof *outputs), output_names = allocate(output_count * sizeof *output_names);
    for (size_t each = 0; each < output_count; each++) {
        if ((output_names[each] = nth_setting("output", (int)each))) continue;
        CALL(SessionGetOutputName, (void *, size_t, void *, const char **),
             timed, each, allocator, &output_names[each]);
    }
}

static void *values_of(void *tensor) {
    void *values;
    CALL(GetTensorMutableData, (void *, void **), tensor, &values);
    return values;
}

static void feed(const Tensor *given, int count) {
    if (!timed) open_model(count);
    for (int each = 0; each < count; each++) {
        const Layout *layout = &given[each].layout;
        int type = COUNT(types) - 1;
        while (type && (!types[type] || strcmp(types[type], layout->type))) type--;
        RELEASE(ReleaseValue, inputs[each]);
        CALL(CreateTensorAsOrtValue, (void *, const int64_t *, size_t, int, void **),
             allocator, layout->dims, layout->rank, type, &inputs[each]);
        if (layout->bytes) memcpy(values_of(inputs[each]), given[each].values, layout->bytes);
        input_names[each] = given[each].name;
    }
}

/* The outputs are made anew, since their shapes may differ from one inference to the next. */
static void run_session(void *session) {
    for (size_t each = 0; each < output_count; each++) RELEASE(ReleaseValue, outputs[each]), outputs[each] = NULL;
    CALL(Run, (void *, void *, const char **, void **, size_t, const char **, size_t, void **),
         session, NULL, input_names, inputs, input_count, output_names, output_count, outputs);
}

static void run(void) { run_session(timed); }

static void say_outputs(void) {
    for (size_t each = 0; each < output_count; each++) {
        int is_tensor = false, type = 0;
        size_t rank = 0;
        int64_t dims[MOST_AXES];
        if (outputs[each]) CALL(IsTensor, (void *, int *), outputs[each], &is_tensor);
        if (is_tensor) {
            void *layout;
            CALL(GetTensorTypeAndShape, (void *, void **), outputs[each], &layout);
            CALL(GetTensorElementType, (void *, int *), layout, &type);
            CALL(GetDimensionsCount, (void *, size_t *), layout, &rank);
            CALL(GetDimensions, (void *, int64_t *, size_t), layout, dims, MOST_AXES);
            RELEASE(ReleaseTensorTypeAndShapeInfo, layout);
        }
        const char *known = (size_t)type < COUNT(types) && rank <= MOST_AXES ? types[type] : NULL;
        say_output(output_names[each], known, dims, known ? (int)rank : 0, known ? values_of(outputs[each]) : NULL);
    }
}

/* The runtime's profile slows every inference of its session, so a second session takes it. */
static void start_profile(void) { profiled = new_session(true); }

static void run_profiled(void) { run_session(profiled); }

static void say_profile(void) {
    char *path;
    CALL(SessionEndProfiling, (void *, void *, char **), profiled, allocator, &path);
    say_file(path), say_file(OPTIMISED);
    unlink(path), unlink(OPTIMISED);
}

Runtime onnxruntime = {
    .name = "onnxruntime", .symbol = "OrtGetApiBase", .bind = bind, .feed = feed, .run = run,
    .say_outputs = say_outputs, .start_profile = start_profile, .run_profiled = run_profiled,
    .say_profile = say_profile,
};
