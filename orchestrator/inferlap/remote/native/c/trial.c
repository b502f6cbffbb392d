/* One trial: it loads a model, warms it up and takes turns, by the rules of target/trial/model.py.
 *
 * Its settings are those of a `Routine`, which target/trial/routine.py describes. It pauses after its start, after each
 * turn and after its last reports, and round.c stops it meanwhile.
 */
#include "runner.h"

/* Every profiled inference is recorded, so their number is kept within reason. */
enum { MOST_PROFILED = 100 };

/* Without a model, a trial's turns are plain work, by which `doctor` judges the noise. */
static void nothing(void) {}
static Runtime plain_work = {.run = nothing};

static Runtime *const runtimes[] = {&tflite, &onnxruntime};
static Runtime *runtime = &plain_work;
static char **settings;
static Cores cores;
static int channel = CHANNEL;
static volatile bool interrupted;
static bool rewarms;
static int64_t profiled_runs;

/* Talking to the round */

const char *nth_setting(const char *name, int place) {
    size_t length = strlen(name);
    for (char **each = settings; *each; each++)
        if (!strncmp(*each, name, length) && (*each)[length] == '=' && !place--) return *each + length + 1;
    return NULL;
}

static void flush(void) {
    for (ptrdiff_t length; unsent.length; drop_first(&unsent, length))
        if ((length = write(channel, unsent.bytes, unsent.length)) <= 0) _exit(1);
}

static _Noreturn void leave(int status) {
    Action *close_model = runtime->close;
    runtime = &plain_work; /* A failure to close must not close again. */
    flush();
    if (close_model) close_model();
    _exit(status);
}

static void await_order(void) {
    char order;
    if (read(channel, &order, 1) != 1 || order != 'g') leave(0);
}

static void pause_trial(bool has_turns) {
    say("pause"), say_number(has_turns), say_end();
    flush();
    await_order();
}

static _Noreturn void fail(const char *name, const char *format, va_list values) {
    char *message;
    say(name), say_text(vasprintf(&message, format, values) < 0 ? format : message), say_end();
    leave(1);
}

void lacking(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail("lacking", format, values);
}

void refused(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail("refused", format, values);
}

void say_output(const char *name, const char *type, const int64_t *dims, int rank, const void *values) {
    size_t bytes = type ? number_in(type + 1) : 0;
    for (int axis = 0; axis < rank; axis++) bytes *= dims[axis];
    say("output"), say_text(name), say_text(type), say_bytes(values, bytes);
    for (int axis = 0; axis < rank; axis++) say_number(dims[axis]);
    say_end();
}

/* Loading */

void *open_library(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        lacking("A library does not load: %s. Give it, and all that it needs, in `target.library`.", dlerror());
    return library;
}

void *required(void *library, const char *name) {
    void *function = dlsym(library, name);
    if (!function) lacking("The runtime's library lacks %s. Give a newer one in `target.library`.", name);
    return function;
}

void probe(const char *path) {
    channel = 1, settings = (char *[]){NULL};
    void *library = open_library(path);
    for (size_t each = 0; each < COUNT(runtimes); each++) {
        if (!dlsym(library, runtimes[each]->symbol)) continue;
        const char *version = runtimes[each]->bind(library);
        say("holds"), say_text(runtimes[each]->name), say_text(version), say_end();
    }
    if (dlsym(library, "TfLiteGpuDelegateV2Create")) say("holds"), say_text("gpu"), say_text(""), say_end();
    say("loaded\n");
    leave(0);
}

static void *read_exactly(int file, size_t bytes) {
    char *content = allocate(bytes);
    for (ptrdiff_t done = 0, length; (size_t)done < bytes; done += length)
        if ((length = read(file, content + done, bytes - done)) <= 0) lacking("A file of inputs is cut short.");
    return content;
}

/* Gives the model the next inputs of the file, and returns how long the runtime took over that. */
static int64_t feed(int file) {
    static Tensor *inputs;
    int count = (int)number_setting("inputs");
    if (!inputs) inputs = allocate(count * sizeof *inputs);
    for (Tensor *input = inputs; input < inputs + count; input++) {
        Layout *layout = read_exactly(file, sizeof *layout);
        free((char *)input->name), free(input->values);
        input->layout = *layout;
        input->name = read_exactly(file, layout->name_bytes);
        input->values = read_exactly(file, layout->bytes);
        free(layout);
    }
    int64_t began_ns = now_ns();
    runtime->feed(inputs, count);
    return now_ns() - began_ns;
}

/* A figure of /proc/self/status. Unlike getrusage's, its peak leaves out the process that started this one. */
static int64_t memory_bytes(const char *name) {
    Buffer status = {0};
    append_file(&status, open("/proc/self/status", O_RDONLY | O_CLOEXEC));
    const char *line = strstr(status.bytes, name);
    int64_t bytes = line ? 1024 * number_in(line + strlen(name)) : 0;
    free(status.bytes);
    return bytes;
}

/* Timing */

static Buffer times;
#define TIMES_NS ((int64_t *)times.bytes)
#define TIMES_COUNT ((int64_t)(times.length / sizeof(int64_t)))

/* Puts each inference's time into `times`: for that long and at least once, but at most `most` times. */
static void repeat(Action *run, int64_t duration_ns, int64_t most) {
    int64_t ended_ns = now_ns(), deadline_ns = ended_ns + duration_ns;
    bool profiled = run == runtime->run_profiled;
    if (profiled && most > MOST_PROFILED) most = MOST_PROFILED;
    for (times.length = 0; TIMES_COUNT < most && (!TIMES_COUNT || ended_ns < deadline_ns);) {
        if (interrupted) leave(0);
        if (runtime->reset) runtime->reset();
        int64_t began_ns = now_ns();
        run();
        ended_ns = now_ns();
        append(&times, &(int64_t){ended_ns - began_ns}, sizeof(int64_t));
    }
    if (profiled) profiled_runs += TIMES_COUNT;
}

static int64_t once(void) {
    repeat(runtime->run, 0, 1);
    return TIMES_NS[0];
}

static int64_t lesser(int64_t one, int64_t other) { return one < other ? one : other; }
static int64_t at_least_one(int64_t count) { return count < 1 ? 1 : count; }
static int by_time(const void *one, const void *other) {
    return (*(const int64_t *)one > *(const int64_t *)other) - (*(const int64_t *)one < *(const int64_t *)other);
}

/* A line with at most that many of the times, evenly spaced. */
static void say_times(const char *name, int64_t most) {
    int64_t kept = lesser(TIMES_COUNT, most);
    say(name);
    for (int64_t place = 0; place < kept; place++) say_number(TIMES_NS[place * TIMES_COUNT / kept]);
    say_end();
}

static void warm(Action *run) {
    static Schedules since;
    read_schedules(&since);
    repeat(run, number_setting("warmup_ns"), INT64_MAX);
    pin_apart(&cores, &since);
}

/* How many turns fit into `spare_ns`, if an inference takes `inference_ns`. */
static int64_t affordable_turns(int64_t spare_ns, int64_t inference_ns) {
    int64_t inferences = at_least_one((number_setting("measure_ns") + inference_ns - 1) / inference_ns);
    if (rewarms) inferences += at_least_one((number_setting("rewarm_ns") + inference_ns - 1) / inference_ns);
    return at_least_one(spare_ns / (inferences * inference_ns * (setting("profiled") ? 2 : 1)));
}

/* The measured part of a turn. It runs at most `most` inferences, and keeps the times of at most `kept`. */
static void measure(Action *run, int64_t began_ns, int64_t most, int64_t kept) {
    int64_t duration_ns = number_setting("measure_ns"), first_profiled = profiled_runs, slowest_ns = 0;
    start_watch();
    repeat(run, duration_ns, most);
    say("turn"), say_usage(cores.count);
    for (int64_t each = 0; each < TIMES_COUNT; each++)
        if (TIMES_NS[each] > slowest_ns) slowest_ns = TIMES_NS[each];
    say_number(began_ns), say_number(TIMES_COUNT), say_number(slowest_ns);
    say_number(first_profiled), say_number(profiled_runs), say_end();
    say_times("measured", kept);
}

static void take_turn(Action *run, int64_t samples) {
    pause_trial(true);
    int64_t began_ns = now_ns();
    times.length = 0;
    if (rewarms) repeat(run, number_setting("rewarm_ns"), INT64_MAX);
    say_times("rewarm", lesser(samples, number_setting("uncounted_samples")));
    measure(run, began_ns, samples, samples);
}

static void run_back_to_back(int64_t slices, int64_t samples) {
    pause_trial(true);
    int64_t began_ns = now_ns(), deadline_ns = began_ns + slices * number_setting("measure_ns");
    do {
        say("rewarm\n");
        measure(runtime->run, began_ns, INT64_MAX, samples);
    } while ((began_ns = now_ns()) < deadline_ns);
}

/* The stages */

static void load(void) {
    int64_t base_bytes = memory_bytes("VmRSS:");
    int file = open(setting("values"), O_RDONLY | O_CLOEXEC);
    int64_t init_ns = feed(file), init_bytes = memory_bytes("VmRSS:"), first_ns = once();
    say("load"), say_number(init_ns), say_number(first_ns), say_number(base_bytes), say_number(init_bytes), say_end();
    if (setting("checks_outputs")) say("first_outputs\n"), runtime->say_outputs();
    for (int64_t example = 0; example < number_setting("examples"); example++) {
        if (example) feed(file), once();
        say("example\n"), runtime->say_outputs();
    }
}

static void take_turns(int64_t began_ns) {
    int64_t turns = number_setting("turns");
    warm(runtime->run);
    say_times("warmup", number_setting("uncounted_samples"));
    qsort(times.bytes, TIMES_COUNT, sizeof(int64_t), by_time);
    rewarms = TIMES_NS[0] <= number_setting("long_inference_ns");
    if (setting("budget_ns")) {
        int64_t spare_ns = number_setting("budget_ns") - (now_ns() - began_ns);
        turns = lesser(turns, affordable_turns(spare_ns, at_least_one(TIMES_NS[TIMES_COUNT / 2])));
    }
    int64_t samples = at_least_one(lesser(number_setting("turn_samples"), number_setting("max_samples") / turns));
    if (setting("back_to_back")) return run_back_to_back(turns, samples);
    if (setting("profiled")) {
        pin(0, cores.cpus, cores.count); /* A second copy of the model may bring a pool of its own. */
        runtime->start_profile();
        warm(runtime->run_profiled);
    }
    while (turns--) {
        take_turn(runtime->run, samples);
        if (setting("profiled")) take_turn(runtime->run_profiled, samples);
    }
}

static void interrupt(int number) { interrupted = number == SIGINT; }

void be_trial(char **given) {
    settings = given, send_early = flush, cores = cores_in(setting("cpus"));
    signal(SIGINT, interrupt);
    await_order();
    if (!pin(0, cores.cpus, cores.count) || allowed_cores(0).count != cores.count)
        lacking("The device has taken some of the cores %s away. Choose others with `cores=`.", setting("cpus"));
    for (size_t each = 0; each < COUNT(runtimes) && setting("runtime"); each++) {
        if (strcmp(runtimes[each]->name, setting("runtime"))) continue;
        runtimes[each]->bind(open_library(setting("library")));
        runtime = runtimes[each];
    }
    int64_t began_ns = now_ns();
    if (setting("values")) load();
    if (runtime->say_placement) runtime->say_placement();
    if (number_setting("turns")) take_turns(began_ns);
    pause_trial(false);
    say("end"), say_number(memory_bytes("VmHWM:")), say_number(getpriority(PRIO_PROCESS, 0)), say_end();
    say_threads();
    if (setting("profiled")) runtime->say_profile();
    pause_trial(false);
    leave(0);
}
