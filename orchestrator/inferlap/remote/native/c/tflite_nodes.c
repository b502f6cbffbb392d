/* Reads which delegate runs each node of an interpreter, and puts a clock around the nodes. */
#include "tflite.h"

/* Taking nodes one by one needs quadratic time. */
enum { MOST_SPLIT_NODES = 2000 };

static int note_subgraph(Context *context, Delegate *finder) {
    Buffer *known = &((Model *)finder->data)->subgraphs;
    for (Subgraph *each = (Subgraph *)known->bytes; (char *)each < known->bytes + known->length; each++)
        if (each->context == context) return 0;
    append(known, &(Subgraph){context, *context}, sizeof(Subgraph));
    return 0;
}

Delegate *subgraph_finder(Model *model) {
    Delegate *finder = allocate(sizeof *finder);
    *finder = (Delegate){.data = model, .prepare = note_subgraph, .flags = ALLOW_DYNAMIC_TENSORS};
    return finder;
}

static Prepare *own_prepare;
static Context unchanged;

static int replace_one_by_one(Context *context, Registration kernel, const Ints *nodes, Delegate *delegate) {
    if (nodes->count > MOST_SPLIT_NODES) return unchanged.replace_nodes(context, kernel, nodes, delegate);
    int status = 0;
    for (int each = 0; each < nodes->count && !status; each++)
        status = unchanged.replace_nodes(context, kernel, (Ints *)(int[]){1, nodes->items[each]}, delegate);
    return status;
}

static int prepare_one_by_one(Context *context, Delegate *delegate) {
    unchanged = *context;
    context->replace_nodes = replace_one_by_one;
    return own_prepare(context, delegate);
}

Delegate *one_by_one(Delegate *delegate) {
    own_prepare = delegate->prepare;
    /* Only a 64-bit processor passes the arguments alike whatever size this version's Registration has. */
    if (own_prepare && sizeof(void *) == 8) delegate->prepare = prepare_one_by_one;
    return delegate;
}

typedef struct { int index; Node *node; Registration *registration; Kernel *kernel; } Step;

/* The subgraph's nodes in the order that they run, and then an empty one. */
static Step *plan_of(const Model *model, size_t place) {
    Subgraph *subgraph = (Subgraph *)model->subgraphs.bytes + place;
    Ints *plan = NULL;
    if (!model->subgraphs.length || subgraph->functions.get_plan(subgraph->context, &plan))
        lacking("The runtime's library does not tell what runs the model. Give another version in `target.library`.");
    Step *steps = allocate((plan->count + 1) * sizeof *steps);
    for (Step *step = steps; step < steps + plan->count; step++) {
        step->index = plan->items[step - steps];
        subgraph->functions.get_node(subgraph->context, step->index, &step->node, &step->registration);
    }
    return steps;
}

void say_nodes(const char *name, const Model *model, const Delegate *chosen) {
    for (size_t place = 0; !place || place < model->subgraphs.length / sizeof(Subgraph); place++) {
        Step *steps = plan_of(model, place);
        for (Step *step = steps; step->node; step++) {
            const Partition *part = step->registration->builtin_code == DELEGATE_NODE ? step->node->partition : NULL;
            say(name), say_number(place), say_number(part && part->delegate == chosen);
            say_text(!part ? NULL : step->registration->name ? step->registration->name : "delegate");
            if (!part) say_number(step->index);
            for (int each = 0; part && each < part->operators->count; each++) say_number(part->operators->items[each]);
            say_end();
        }
        free(steps);
    }
}

static Step *steps, *next_step;
static Buffer times;

void find_steps(const Model *model) {
    for (Step *step = steps = plan_of(model, 0); step->node; step++) {
        if (step->registration->opaque || !(step->kernel = step->registration->invoke))
            lacking("a delegate or an operator uses the opaque kernel API, which cannot be hooked");
    }
}

static int timed_kernel(Context *context, Node *node) {
    Kernel *kernel = next_step++->kernel;
    int64_t began_ns = now_ns();
    int status = kernel(context, node);
    append(&times, &(int64_t){now_ns() - began_ns}, sizeof(int64_t));
    return status;
}

void time_steps(Action *invoke) {
    for (Step *step = next_step = steps; step->node; step++) step->registration->invoke = timed_kernel;
    invoke();
    for (Step *step = steps; step->node; step++) step->registration->invoke = step->kernel;
    if (next_step->node) lacking("the runtime did not run the nodes that it had planned");
}

/* All steps of the first profiled inference, then those of the second, and so on. */
void say_step_times(void) { say("steps"), say_bytes(times.bytes, times.length), say_end(); }
