/* The program that runs rounds on a device without Python. It is started in one of three ways:
 *
 *   runner serve SCRIPT     answers a node's requests, and runs the shell script when the node has gone
 *   runner trial KEY=VALUE  is one trial of a round
 *   runner probe LIBRARY    tells which runtimes a library holds
 *
 * A request is a line of words in hexadecimal. A reply is a line with a name and then values: numbers in decimal, and
 * bytes as an x and hexadecimal. An empty line is a heartbeat. ../lines.py is the other end.
 */
#pragma once
#include "libc.h"

#define MS INT64_C(1000000)
#define SECS (1000 * MS)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define PRINTS __attribute__((format(printf, 1, 2)))

/* basics.c */

typedef struct { char *bytes; size_t length, room; } Buffer;
/* Adds to the end, and keeps a zero byte after it. */
void append(Buffer *buffer, const void *bytes, size_t length);
void drop_first(Buffer *buffer, size_t length);
/* Adds all that can be read, and closes the file. */
bool append_file(Buffer *buffer, int file);
void *allocate(size_t bytes);
PRINTS char *formatted(const char *format, ...);
int64_t number_in(const char *text);
int64_t clock_ns(int clock);
static inline int64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

/* The replies that have not been sent yet. */
extern Buffer unsent;
/* If set, it is called to make room while many bytes are said. */
extern void (*send_early)(void);
void say(const char *name);
void say_number(int64_t number);
void say_bytes(const void *bytes, size_t length);
void say_text(const char *text);
void say_end(void);
/* A whole line with the file's path and content, or nothing if it cannot be read. */
void say_file(const char *path);

/* threads.c */

enum { MOST_CPUS = 1024 };
typedef struct { int count, cpus[MOST_CPUS]; } Cores;
Cores cores_in(const char *list);
Cores allowed_cores(int thread);
bool pin(int thread, const int *cpus, int count);

enum { MOST_THREADS = 512 };
typedef struct { int id; int64_t ran_ns, waited_ns; } Schedule;
typedef struct { int count; Schedule threads[MOST_THREADS]; } Schedules;
void read_schedules(Schedules *found);
void pin_apart(const Cores *cores, const Schedules *since);
void say_threads(void);
void start_watch(void);
/* Says the wall time, the CPU time and the time lost to other processes, since `start_watch`. */
void say_usage(int cores);

/* reference.c */

typedef struct { int64_t compute_ns, memory_ns; } Reading;
void read_reference(const Cores *cores, Reading *readings);

/* serving.c */

_Noreturn void serve(char *last_script);
/* Waits for an event on a descriptor, or on none with -1, and keeps hearing the node. It returns false after `ms`. */
bool await(int descriptor, short event, int ms);
/* Sends the lines of `unsent` that are whole. */
void send_replies(void);
/* Starts a process in a group of its own, which dies with this one. `channel`, if not -1, becomes its CHANNEL. */
int spawn(char **words, int output, int channel);
enum { CHANNEL = 3 };

/* round.c */

/* Takes over a request. After its name come the time limit, the cores and the command of the trial. */
void add_trial(char **words);
void run_round(bool witnessed, char **order);
void end_trials(void);

/* trial.c, and the runtimes */

_Noreturn void be_trial(char **settings);
_Noreturn void probe(const char *path);
/* The value of the trial's setting with that name, or NULL. `place` counts settings that are given several times. */
const char *nth_setting(const char *name, int place);
static inline const char *setting(const char *name) { return nth_setting(name, 0); }
static inline int64_t number_setting(const char *name) { return number_in(setting(name)); }
/* End the trial: because the device lacks something, or because the runtime refuses the model. */
PRINTS _Noreturn void lacking(const char *format, ...);
PRINTS _Noreturn void refused(const char *format, ...);
void *open_library(const char *path);
void *required(void *library, const char *name);

enum { MOST_AXES = 16 };
/* As it stands in a file of inputs, where the name and the values follow it. `type` is numpy's, such as f4. */
typedef struct { char type[8]; int64_t rank, dims[MOST_AXES], name_bytes, bytes; } Layout;
typedef struct { Layout layout; const char *name; void *values; } Tensor;
/* Without a type, it says that the output cannot be read. */
void say_output(const char *name, const char *type, const int64_t *dims, int rank, const void *values);

typedef void Action(void);
typedef struct {
    const char *name, *symbol;
    /* Binds the library's functions, and returns its version. */
    const char *(*bind)(void *library);
    /* Opens the model if it is not yet open, and takes these inputs for every later inference. */
    void (*feed)(const Tensor *inputs, int count);
    Action *run, *say_outputs, *start_profile, *run_profiled, *say_profile;
    /* These may be NULL. `reset` comes before each inference, and is not timed. */
    Action *reset, *say_placement, *close;
} Runtime;
extern Runtime tflite, onnxruntime;
