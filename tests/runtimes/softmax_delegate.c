/* An external delegate that computes float32 SOFTMAX. It declares the little of the interpreter's C ABI that it needs.
 * Options: `enabled:false` makes it take nothing, and `device:missing` makes it refuse to start.
 * With `device:broken` it starts, and fails on every model. If DELEGATE_LOG names a file, it notes its life there. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SOFTMAX = 25, DELEGATE = 51, ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct { int size, data[]; } Ints;
typedef struct { int type; float *data; Ints *dims; char rest[88]; } Tensor;
typedef struct { Ints *inputs, *outputs; } Node;
typedef struct Context Context;
typedef struct Delegate Delegate;

typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int builtin_code;
    const char *custom_name;
    void *rest[8];
} Registration;

struct Context {
    size_t tensors_size;
    int (*get_plan)(Context *, Ints **);
    Tensor *tensors;
    void *unused[4];
    int (*get_node)(Context *, int, Node **, Registration **);
    int (*replace_nodes)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
    intptr_t enabled;
    int (*prepare)(Context *, Delegate *);
    void *buffer_handle_functions[3];
    int64_t flags;
    void *rest[4];
};

static void note(const char *event) {
    const char *path = getenv("DELEGATE_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    fprintf(log, "%s\n", event);
    fclose(log);
}

/* The interpreter frees only a kernel that has some data. */
static void *init_kernel(Context *context, const char *buffer, size_t length) { return context; }

static void free_kernel(Context *context, void *data) { note("kernel freed"); }

static int fail(Context *context, Delegate *delegate) { return 1; }

static int invoke(Context *context, Node *node) {
    Tensor *in = &context->tensors[node->inputs->data[0]], *out = &context->tensors[node->outputs->data[0]];
    int count = in->dims->data[in->dims->size - 1];
    float sum = 0;
    for (int i = 0; i < count; i++) sum += out->data[i] = expf(in->data[i]);
    for (int i = 0; i < count; i++) out->data[i] /= sum;
    return 0;
}

static int prepare(Context *context, Delegate *delegate) {
    Ints *plan;
    context->get_plan(context, &plan);
    Ints *taken = calloc(plan->size + 1, sizeof(int));
    for (int i = 0; i < plan->size && delegate->enabled; i++) {
        Node *node;
        Registration *registration;
        context->get_node(context, plan->data[i], &node, &registration);
        if (registration->builtin_code == SOFTMAX) taken->data[taken->size++] = plan->data[i];
    }
    Registration kernel = {
        .init = init_kernel, .free = free_kernel, .invoke = invoke,
        .builtin_code = DELEGATE, .custom_name = "SoftmaxDelegate"};
    int status = context->replace_nodes(context, kernel, taken, delegate);
    free(taken);
    return status;
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void (*report)(const char *)) {
    Delegate made = {.enabled = 1, .prepare = prepare, .flags = ALLOW_DYNAMIC_TENSORS};
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(keys[i], "enabled")) made.enabled = strcmp(values[i], "false") != 0;
        if (!strcmp(keys[i], "device") && !strcmp(values[i], "broken")) made.prepare = fail;
        if (!strcmp(keys[i], "device") && !strcmp(values[i], "missing")) {
            report("no such device");
            return NULL;
        }
    }
    note("created");
    return memcpy(malloc(sizeof made), &made, sizeof made);
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
    if (delegate) note("destroyed");
    free(delegate);
}
