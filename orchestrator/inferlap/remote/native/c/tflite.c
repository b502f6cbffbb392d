/* TensorFlow Lite, with XNNPACK, the GPU delegate or an external delegate. */
#include "tflite.h"

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
TFLITE_FUNCTIONS(DECLARE)

enum { MOST_COMPLAINT_BYTES = 4000, TRACED_INFERENCES = 9, TRACE_LAG_MS = 100 };
/* numpy's type for each of TensorFlow Lite's. */
static const char *const types[] = {
    [1] = "f4", "i4", "u1", "i8", [6] = "b1", "i2", "c8", "i1", "f2", "f8", "c16", "u8", [16] = "u4", "u2"};

static void *library, *file;
static Model timed, split, *profiled = &timed;
static const Tensor *inputs;
static int input_count;
static Buffer complaints;
/* The GPU delegate or the external one, if the case has either. */
static Delegate *chosen;
static void (*destroy_chosen)(Delegate *);

static const char *bind(void *opened) {
    library = opened;
#define BIND(result, name, ...) name = required(library, "TfLite" #name);
    TFLITE_FUNCTIONS(BIND)
    /* Before 2.12, XNNPACK's options were small enough to be returned in registers. */
    if (!strncmp(Version(), "2.", 2) && number_in(Version() + 2) < 12)
        lacking("TensorFlow Lite %s is too old. Give 2.12 or later in `target.library`.", Version());
    append(&complaints, "", 0);
    return Version();
}

static void complain(const char *text) {
    write(2, text, strlen(text)), write(2, "\n", 1);
    if (complaints.length < MOST_COMPLAINT_BYTES) append(&complaints, text, strlen(text)), append(&complaints, "\n", 1);
}

static void complain_with(void *unused, const char *format, va_list values) {
    char *text;
    if (vasprintf(&text, format, values) >= 0) complain(text), free(text);
}

static void check(int status) {
    if (status) refused("%s", complaints.length ? complaints.bytes : "it gave no reason");
}

/* NULL if the library offers none. It may then apply XNNPACK by itself, which its nodes will show. */
static Delegate *new_xnnpack(void) {
    XnnpackOptions (*defaults)(void) = dlsym(library, "TfLiteXNNPackDelegateOptionsDefault");
    Delegate *(*create)(const XnnpackOptions *) = dlsym(library, "TfLiteXNNPackDelegateCreate");
    if (!defaults || !create || !setting("xnnpack")) return NULL;
    XnnpackOptions options = defaults();
    options.threads = (int32_t)number_setting("threads");
    return create(&options);
}

static void start_gpu(void *plugin) {
    GpuOptions options = ((GpuOptions(*)(void))required(plugin, "TfLiteGpuDelegateOptionsV2Default"))();
    options.usage = GPU_SUSTAINED_SPEED;
    options.flags |= GPU_ONLY_OPENCL;
    if (setting("fp16")) options.allows_fp16 = true, options.priorities[0] = GPU_LEAST_LATENCY;
    destroy_chosen = required(plugin, "TfLiteGpuDelegateV2Delete");
    chosen = ((Delegate * (*)(const GpuOptions *)) required(plugin, "TfLiteGpuDelegateV2Create"))(&options);
    if (!chosen) lacking("The GPU delegate did not start. The trial's log may tell why.");
}

static void start_external(const char *path) {
    void *plugin = open_library(path);
    Delegate *(*create)(const char **, const char **, size_t, void (*)(const char *));
    if (!(create = dlsym(plugin, "tflite_plugin_create_delegate")))
        lacking("%s is no external delegate: it lacks tflite_plugin_create_delegate.", path);
    int count = 0;
    while (nth_setting("key", count)) count++;
    const char *keys[count + 1], *values[count + 1];
    for (int each = 0; each < count; each++)
        keys[each] = nth_setting("key", each), values[each] = nth_setting("value", each);
    destroy_chosen = dlsym(plugin, "tflite_plugin_destroy_delegate");
    if (!(chosen = create(keys, values, count, complain)))
        lacking("The delegate did not start: %s. Check its device and backend.delegate_options.",
                complaints.length ? complaints.bytes : "it gave no reason");
}

/* Returns whether any input has another shape than it had. */
static bool resize(Model *model) {
    bool resized = false;
    for (int each = 0; each < input_count; each++) {
        const Layout *layout = &inputs[each].layout;
        void *tensor = InterpreterGetInputTensor(model->interpreter, each);
        int dims[MOST_AXES];
        bool same = TensorNumDims(tensor) == layout->rank;
        for (int axis = 0; axis < layout->rank; axis++) {
            dims[axis] = (int)layout->dims[axis];
            same = same && TensorDim(tensor, axis) == dims[axis];
        }
        if (!same) check(InterpreterResizeInputTensor(model->interpreter, each, dims, (int32_t)layout->rank));
        resized |= !same;
    }
    return resized;
}

static void write_inputs(Model *model) {
    for (int each = 0; each < input_count; each++) {
        void *tensor = InterpreterGetInputTensor(model->interpreter, each);
        if (inputs[each].layout.bytes && TensorCopyFromBuffer(tensor, inputs[each].values, inputs[each].layout.bytes))
            refused("its input %s has another size than the file says", inputs[each].name);
    }
}

/* The shapes are set before any delegate sees the model, as the Python interpreter does for XNNPACK. */
static int open_model(Model *model, Delegate *xnnpack) {
    void *options = InterpreterOptionsCreate();
    InterpreterOptionsSetNumThreads(options, (int32_t)number_setting("threads"));
    InterpreterOptionsSetErrorReporter(options, complain_with, NULL);
    check(!(model->interpreter = InterpreterCreate(file, options)));
    if (InterpreterGetInputTensorCount(model->interpreter) != input_count)
        lacking("The C program needs the model's graph to make its inputs, and that could not be read.");
    resize(model);
    check(InterpreterModifyGraphWithDelegate(model->interpreter, subgraph_finder(model)));
    int status = chosen ? InterpreterModifyGraphWithDelegate(model->interpreter, chosen) : 0;
    if (status && setting("gpu")) lacking("The GPU delegate cannot run the model here: %s", complaints.bytes);
    if (!status && xnnpack) status = InterpreterModifyGraphWithDelegate(model->interpreter, xnnpack);
    return status ? status : InterpreterAllocateTensors(model->interpreter);
}

static void reset(void) {
    InterpreterResetVariableTensors(timed.interpreter);
    if (profiled != &timed) InterpreterResetVariableTensors(profiled->interpreter);
}

static void feed(const Tensor *given, int count) {
    inputs = given, input_count = count;
    if (!timed.interpreter) {
        if (!(file = ModelCreateFromFile(setting("model")))) refused("it is cut short, or is no TensorFlow Lite model");
        if (setting("gpu")) start_gpu(open_library(setting("gpu")));
        else if (setting("delegate")) start_external(setting("delegate"));
        check(open_model(&timed, new_xnnpack()));
        if (InterpreterGetVariableTensorCount(timed.interpreter)) tflite.reset = reset;
    } else if (resize(&timed)) {
        check(InterpreterAllocateTensors(timed.interpreter));
    }
    write_inputs(&timed);
}

static void run(void) { check(InterpreterInvoke(timed.interpreter)); }

static void say_outputs(void) {
    for (int each = 0; each < InterpreterGetOutputTensorCount(timed.interpreter); each++) {
        void *tensor = InterpreterGetOutputTensor(timed.interpreter, each);
        int type = TensorType(tensor), rank = TensorNumDims(tensor);
        const char *known = (size_t)type < COUNT(types) && rank <= MOST_AXES && TensorData(tensor) ? types[type] : NULL;
        int64_t dims[MOST_AXES];
        for (int axis = 0; known && axis < rank; axis++) dims[axis] = TensorDim(tensor, axis);
        /* As in the Python backend, an output whose name is empty or taken is named by its index. */
        const char *name = TensorName(tensor);
        for (int other = 0; name && other < InterpreterGetOutputTensorCount(timed.interpreter); other++) {
            const char *theirs = TensorName(InterpreterGetOutputTensor(timed.interpreter, other));
            if (!*name || (other != each && theirs && !strcmp(name, theirs))) name = NULL;
        }
        char *numbered = formatted("tensor_%d", InterpreterGetOutputTensorIndex(timed.interpreter, each));
        say_output(name ? name : numbered, known, dims, known ? rank : 0, TensorData(tensor));
        free(numbered);
    }
}

static void say_placement(void) {
    say("signatures"), say_number(InterpreterGetSignatureCount(timed.interpreter)), say_end();
    say_nodes("node", &timed, chosen);
}

/* XNNPACK runs many operators as one node, so a copy of the model is profiled in which it has a node for each. */
static void start_profile(void) {
    Delegate *xnnpack = chosen ? NULL : new_xnnpack();
    if (xnnpack && !open_model(&split, one_by_one(xnnpack))) {
        write_inputs(&split);
        if (!InterpreterInvoke(split.interpreter)) profiled = &split;
    }
    find_steps(profiled);
}

static void invoke_profiled(void) { check(InterpreterInvoke(profiled->interpreter)); }

static void run_profiled(void) { time_steps(invoke_profiled); }

/* Cuts the OpenCL layer's file down to its first line, so that it then holds a known number of inferences. */
static void say_trace(const char *path) {
    Buffer trace = {0};
    if (!append_file(&trace, open(path, O_RDONLY | O_CLOEXEC)) || !strchr(trace.bytes, '\n')) return;
    ftruncate(open(path, O_RDWR | O_CLOEXEC), strchr(trace.bytes, '\n') + 1 - trace.bytes);
    for (int each = 0; each < TRACED_INFERENCES; each++) run();
    poll(NULL, 0, TRACE_LAG_MS); /* A driver tells of a kernel's end from a thread of its own. */
    say("traced"), say_number(TRACED_INFERENCES), say_end();
    say_file(path);
    unlink(path);
}

static void say_profile(void) {
    say_nodes("step", profiled, chosen);
    say_step_times();
    if (setting("trace")) say_trace(setting("trace"));
}

/* A delegate may hold a device's memory beyond the end of the process. */
static void close_model(void) {
    if (chosen && timed.interpreter) InterpreterDelete(timed.interpreter);
    if (chosen && destroy_chosen) destroy_chosen(chosen);
}

Runtime tflite = {
    .name = "tflite", .symbol = "TfLiteInterpreterInvoke", .bind = bind, .feed = feed, .run = run,
    .say_outputs = say_outputs, .say_placement = say_placement, .start_profile = start_profile,
    .run_profiled = run_profiled, .say_profile = say_profile, .close = close_model,
};
