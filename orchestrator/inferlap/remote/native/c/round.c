/* Runs a round in the order of target/running.py. A trial runs only while it is asked to, and is stopped between. */
#include "runner.h"

#define STOP_NS (1 * SECS)
/* How long a trial may take to close its model: between its turns, and when it may hang in one. */
#define CLOSE_NS (5 * SECS)
#define INTERRUPTED_CLOSE_NS (1 * SECS)
enum { SLICE_MS = 500, LOG_BYTES = 256 << 10, HELD_BYTES = 4 << 20, STOPPED = 0x7f };

typedef struct {
    char **request;
    Cores cores;
    int pid, channel, log, status;
    int64_t ran_ns, limit_ns;
    bool running, has_turns, timed_out, reaped, ended;
} Trial;

static Trial *trials;
static int count;
/* The latest reading of the reference. It serves as the end of one turn and as the start of the next on its cores. */
static struct { const char *cores; Reading readings[MOST_CPUS]; } latest;

void add_trial(char **words) {
    static Buffer list;
    list.length = count++ * sizeof *trials;
    append(&list, &(Trial){words, cores_in(words[2]), .limit_ns = number_in(words[1])}, sizeof *trials);
    trials = (Trial *)list.bytes;
}

static void signal_group(Trial *trial, int number) {
    if (trial->pid > 0 && !trial->reaped) kill(-trial->pid, number);
}

/* Waits until it has stopped, or a spinning pool would run on into the next reading of the reference. */
static void stop(Trial *trial) {
    signal_group(trial, SIGSTOP);
    for (int64_t deadline_ns = now_ns() + STOP_NS; now_ns() < deadline_ns; sched_yield()) {
        if (waitpid(trial->pid, &trial->status, WUNTRACED | WNOHANG)) {
            trial->reaped = (trial->status & 0xff) != STOPPED;
            return;
        }
    }
}

/* Lets it close its model, and then kills it and all that it started. */
static void kill_trial(Trial *trial) {
    if (trial->running) signal_group(trial, SIGINT);
    write(trial->channel, "c", 1);
    signal_group(trial, SIGCONT);
    int64_t deadline_ns = now_ns() + (trial->running ? INTERRUPTED_CLOSE_NS : CLOSE_NS);
    char unwanted[4096];
    while (now_ns() < deadline_ns)
        if (await(trial->channel, POLLIN, SLICE_MS) && read(trial->channel, unwanted, sizeof unwanted) <= 0) break;
    signal_group(trial, SIGKILL);
    if (trial->pid > 0 && !trial->reaped) waitpid(trial->pid, &trial->status, 0);
    trial->ended = trial->reaped = true;
    close(trial->channel);
}

static void end(Trial *trial) {
    kill_trial(trial);
    Buffer log = {0};
    long log_bytes = lseek(trial->log, 0, SEEK_END);
    lseek(trial->log, log_bytes > LOG_BYTES ? log_bytes - LOG_BYTES : 0, SEEK_SET);
    append_file(&log, trial->log);
    say("of"), say_number(trial - trials), say_end();
    say("ended"), say_number(trial->ran_ns), say_number(trial->timed_out), say_number(trial->status);
    say_bytes(log.bytes, log.length), say_end();
    free(log.bytes);
}

void end_trials(void) {
    for (Trial *trial = trials; trial < trials + count; trial++)
        if (trial->pid && !trial->ended) kill_trial(trial);
}

static bool last_said(const char *line) {
    return unsent.length >= strlen(line) && !strcmp(unsent.bytes + unsent.length - strlen(line), line);
}

/* Passes on what the trial says, until it pauses. Returns false if it has died or run out of time instead. */
static bool relay(Trial *trial) {
    static char piece[1 << 16];
    for (int64_t since_ns = now_ns(); !(trial->timed_out = trial->ran_ns >= trial->limit_ns);) {
        int64_t left_ms = (trial->limit_ns - trial->ran_ns) / MS + 1;
        bool spoke = await(trial->channel, POLLIN, left_ms < SLICE_MS ? (int)left_ms : SLICE_MS);
        trial->ran_ns += now_ns() - since_ns;
        if (spoke) {
            ptrdiff_t length = read(trial->channel, piece, sizeof piece);
            if (length <= 0) return false;
            append(&unsent, piece, length);
            trial->has_turns = last_said("pause 1\n");
            if (trial->has_turns || last_said("pause 0\n")) return true;
            /* Only outputs and profiles are this large, and no turn is timed while a trial says those. */
            if (unsent.length > HELD_BYTES && memchr(piece, '\n', length)) send_replies();
        }
        since_ns = now_ns();
    }
    return false;
}

/* Lets the trial run until its next pause. A trial that fails leaves the round, and the others go on. */
static bool advance(Trial *trial) {
    say("of"), say_number(trial - trials), say_end();
    trial->running = true;
    write(trial->channel, "g", 1);
    signal_group(trial, SIGCONT);
    if (relay(trial)) {
        trial->running = false;
        stop(trial);
        return true;
    }
    while (unsent.length && !last_said("\n")) unsent.bytes[--unsent.length] = 0;
    end(trial);
    return false;
}

static void start(Trial *trial) {
    int ends[2] = {-1, -1};
    char *log = formatted("trial-%d.log", (int)(trial - trials));
    trial->log = open(log, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    free(log);
    socketpair(AF_UNIX, SOCK_STREAM | O_CLOEXEC, 0, ends);
    trial->pid = spawn(trial->request + 3, trial->log, ends[1]);
    trial->channel = ends[0];
    close(ends[1]);
    say("of"), say_number(trial - trials), say_end();
    say("started"), say_number(trial->pid), say_number(now_ns()), say_end();
    advance(trial);
}

static void say_reading(const char *name, Trial *trial) {
    if (!latest.cores || strcmp(latest.cores, trial->request[2])) read_reference(&trial->cores, latest.readings);
    latest.cores = trial->request[2];
    say("of"), say_number(trial - trials), say_end();
    say(name);
    for (Reading *each = latest.readings; each < latest.readings + trial->cores.count; each++)
        say_number(each->compute_ns), say_number(each->memory_ns);
    say_end();
}

static void take_turn(Trial *trial, bool witnessed) {
    if (trial->ended || !trial->has_turns) return;
    if (witnessed) say_reading("before", trial);
    latest.cores = NULL;
    if (advance(trial) && witnessed) say_reading("after", trial);
}

void run_round(bool witnessed, char **order) {
    int64_t began_ns = now_ns();
    Trial *after_last = trials + count;
    latest.cores = NULL;
    for (Trial *trial = trials; trial < after_last; trial++) start(trial);
    for (; *order; order++) take_turn(&trials[number_in(*order)], witnessed);
    for (Trial *trial = trials; trial < after_last; trial++)
        while (!trial->ended && trial->has_turns) take_turn(trial, witnessed);
    for (Trial *trial = trials; trial < after_last; trial++)
        if (!trial->ended && advance(trial)) end(trial);
    while (count) free(trials[--count].request);
    say("receipt"), say_number(now_ns() - began_ns), say_end();
}
