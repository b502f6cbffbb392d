/* The few parts of TensorFlow Lite's C interface that the program uses. Delegates are compiled against these structs,
 * so their first fields never move. backends/inferlap_backends/litert/internals.py declares the same ones. */
#pragma once
#include "runner.h"

enum { DELEGATE_NODE = 51, ALLOW_DYNAMIC_TENSORS = 1 };

typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct { int count, items[]; } Ints;
typedef struct { Delegate *delegate; Ints *operators; } Partition;
typedef struct { void *tensor_lists[4], *own_data; Partition *partition; } Node;
typedef int Kernel(Context *context, Node *node);
typedef int Prepare(Context *context, Delegate *delegate);

typedef struct {
    void *init, *free, *prepare;
    Kernel *invoke;
    void *profiling_string;
    int32_t builtin_code;
    const char *name;
    int version;
    void *opaque, *async_kernel;
    uint64_t inplace_operator;
} Registration;

struct Context {
    size_t tensor_count;
    int (*get_plan)(Context *, Ints **);
    void *tensors, *unused[4];
    int (*get_node)(Context *, int, Node **, Registration **);
    int (*replace_nodes)(Context *, Registration, const Ints *, Delegate *);
};

struct Delegate {
    void *data;
    Prepare *prepare;
    void *buffer_functions[3];
    int64_t flags;
    void *later_fields[4];
};

/* These two are returned by value, and grow from version to version, so they have room to spare. */
typedef struct { int32_t threads; int64_t later_fields[64]; } XnnpackOptions;
typedef struct { int32_t allows_fp16, usage, priorities[3]; int64_t flags, later_fields[64]; } GpuOptions;
enum { GPU_SUSTAINED_SPEED = 1, GPU_LEAST_LATENCY = 2, GPU_ONLY_OPENCL = 2 };

/* Each function's result, its name after `TfLite`, and its parameters. */
#define TFLITE_FUNCTIONS(F)                                                                                  \
    F(const char *, Version, void)                                                                           \
    F(void *, ModelCreateFromFile, const char *)                                                             \
    F(void *, InterpreterOptionsCreate, void)                                                                \
    F(void, InterpreterOptionsSetNumThreads, void *, int32_t)                                                \
    F(void, InterpreterOptionsSetErrorReporter, void *, void (*)(void *, const char *, va_list), void *)     \
    F(void *, InterpreterCreate, void *, void *)                                                             \
    F(void, InterpreterDelete, void *)                                                                       \
    F(int, InterpreterModifyGraphWithDelegate, void *, Delegate *)                                           \
    F(int, InterpreterResizeInputTensor, void *, int32_t, const int *, int32_t)                              \
    F(int, InterpreterAllocateTensors, void *)                                                               \
    F(int, InterpreterInvoke, void *)                                                                        \
    F(int, InterpreterResetVariableTensors, void *)                                                          \
    F(int32_t, InterpreterGetVariableTensorCount, void *)                                                    \
    F(int32_t, InterpreterGetSignatureCount, void *)                                                         \
    F(int32_t, InterpreterGetInputTensorCount, void *)                                                       \
    F(int32_t, InterpreterGetOutputTensorCount, void *)                                                      \
    F(int32_t, InterpreterGetOutputTensorIndex, void *, int32_t)                                             \
    F(void *, InterpreterGetInputTensor, void *, int32_t)                                                    \
    F(void *, InterpreterGetOutputTensor, void *, int32_t)                                                   \
    F(int, TensorType, void *)                                                                               \
    F(const char *, TensorName, void *)                                                                      \
    F(int32_t, TensorNumDims, void *)                                                                        \
    F(int32_t, TensorDim, void *, int32_t)                                                                   \
    F(void *, TensorData, void *)                                                                            \
    F(int, TensorCopyFromBuffer, void *, const void *, size_t)

/* A subgraph's context, and a copy from the time when a delegate may call its functions. Later they refuse. */
typedef struct { Context *context, functions; } Subgraph;
typedef struct { void *interpreter; Buffer subgraphs; } Model;

/* tflite_nodes.c */

/* Finds the model's subgraphs, through a delegate that takes no node. */
Delegate *subgraph_finder(Model *model);
/* Makes the delegate take each operator as a node of its own. */
Delegate *one_by_one(Delegate *delegate);
/* A line for each node: its subgraph, whether `chosen` runs it, its delegate's name, and its operators. */
void say_nodes(const char *name, const Model *model, const Delegate *chosen);
void find_steps(const Model *model);
/* Calls `invoke` with a clock around each node of the first subgraph. */
void time_steps(Action *invoke);
void say_step_times(void);
