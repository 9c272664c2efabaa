// Has regraft attach to a busy server and copy it, over and over, and kills regraft in half of the rounds. After each
// round every request must have had its reply, and nothing may be left. It needs root.
//
//   stress REGRAFT SERVER ATTACHMENTS REFLECTIONS SEED LAZINESS
//
// A server whose name starts with `forking` runs in a container, and is reloaded all the time.
#include "protocol.h"

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "clients.h"
#include "container.h"
#include "footprint.h"
#include "victim.h"

#define COUNT(array) (sizeof array / sizeof *array)
// It only turns a hang or a leak into a failure.
enum { PATIENCE_SECONDS = 120 };

struct command {
    const char *line;
    // How many it took when it was last left to finish.
    long steps;
};

static struct command attachments[] = {
    {"count --for 5ms --data ../data"},
    {"cover --for 5ms --data ../data"},
    {"trace --for 5ms --data ../data --only answer --only digest"},
    // The rest are for the forking server.
    {"count --children --for 50ms --data ../data"},
    {"cover --children --for 50ms --data ../data"},
    {"trace --children --for 50ms --data ../data --only answer --only reload"},
    {"watch --on-crash --for 50ms --data ../data"},
    {"watch --on-call reload --on-crash --for 300ms --limit 1 --data ../data"},
};
static struct command reflections[] = {
    {"reflect --for 5ms --listen"},
    {"count --reflect --for 5ms --data ../data"},
    {"dump -o core"},
    {"leaks"},
    // The rest are for the forking server.
    {"threads --full"},
    {"hang --interval 20ms"},
};
static struct command detachment = {"detach --data ../data"};

static char *regraft, *baseline;
static int server, forks, log_file, kills;
static uint64_t surprises;

// Leaves the caller as process 1 of a machine of its own, which has only the loopback network.
static void isolate(void) {
    CHECK(!unshare(CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET));
    int status, first = fork();
    if (first) exit(waitpid(first, &status, 0) != first || status);
    CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
    CHECK(!mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) && !mount("proc", "/proc", "proc", 0, NULL));
    int any = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(!ioctl(any, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}) && !close(any));
    // Whatever files regraft makes, other than its results, go here.
    CHECK(!mkdir("home", 0700) && !chdir("home") && !clearenv());
    CHECK(!setenv("HOME", getcwd(NULL, 0), 1) && !setenv("TMPDIR", getenv("HOME"), 1));
}

static void start_server(const char *path) {
    int ready[2];
    CHECK(!pipe2(ready, O_CLOEXEC));
    if (!(server = forks ? fork_into_container() : fork()))
        dup2(ready[1], STDERR_FILENO), execl(forks ? basename(path) : path, path, NULL), _exit(127);
    CHECK(!close(ready[1]) && read(ready[0], &(char){0}, 1) == 1);
}

static size_t count_processes(void) {
    glob_t found;
    CHECK(!glob("/proc/[0-9]*", 0, NULL, &found));
    size_t count = found.gl_pathc;
    return globfree(&found), count;
}

static void show_round(int status, void *) {
    char log[4096] = "";
    if (status && pread(log_file, log, sizeof log - 1, 0) > 0) printf("in this round:\n%s", log);
}

static void fail(const char *what) { puts(what), exit(1); }

static void give_up(int) { fail("something hangs"); }

// Says whether it was killed. A command's first run is left to finish, and so shows how many steps it has.
static int perform(struct command *command, int should_kill) {
    char line[128], *words[16] = {regraft};
    snprintf(line, sizeof line, "%s -p %d", command->line, server);
    long fatal_step = !command->steps ? NEVER : should_kill ? 1 + random() % command->steps : UNTRACED;
    dprintf(log_file, "regraft %s, to be killed at step %ld of %ld\n", line, fatal_step, command->steps);
    for (char **word = words + 1; (*word = strtok(word == words + 1 ? line : NULL, " ")); word++) {}
    struct ending ending = run(words, log_file, fatal_step);
    if (fatal_step > 0 && ending.status == SIGKILL) return ++kills;
    if (ending.status) fail("regraft failed");
    if (fatal_step != UNTRACED) command->steps = ending.steps;
    return 0;
}

// What a killed regraft started may take a moment to notice, and to end.
static void check_that_nothing_is_left(void) {
    for (time_t began = time(NULL);; usleep(2000)) {
        while (waitpid(-1, NULL, WNOHANG) > 0) {}
        char *now = footprint(server, forks);
        if (!strcmp(now, baseline)) return free(now);
        if (time(NULL) - began > PATIENCE_SECONDS / 2) {
            print_surplus("-", baseline, now), print_surplus("+", now, baseline);
            fail("something is left");
        }
        free(now);
    }
}

static int remove_file(const char *path, const struct stat *, int, struct FTW *) { return remove(path); }

static void remove_results(void) { unlink("core"), nftw("../data", remove_file, 8, FTW_PHYS | FTW_DEPTH); }

static void play_round(struct command *command, int changes_server) {
    alarm(PATIENCE_SECONDS);
    CHECK(!ftruncate(log_file, 0) && !lseek(log_file, 0, SEEK_SET));
    resume_clients();
    int was_killed = perform(command, random() % 2);
    // A patch outlives a regraft that is killed, until another takes it out. That one may be killed too.
    while (was_killed && changes_server && perform(&detachment, random() % 4 == 0)) {}
    if (pause_clients() != surprises && !was_killed) fail("the server was disturbed");
    remove_results();
    check_that_nothing_is_left();
    resume_clients();
    surprises = pause_clients();
}

int main(int count, char **arguments) {
    CHECK(count == 7 && (regraft = realpath(arguments[1], NULL)));
    char *server_path = realpath(arguments[2], NULL);
    int wanted_attachments = atoi(arguments[3]), wanted_reflections = atoi(arguments[4]), attached = 0, reflected = 0;
    srandom(atoi(arguments[5]));
    laziness = atoi(arguments[6]);
    forks = !strncmp(basename(server_path), "forking", strlen("forking"));
    closefrom(3);
    isolate();
    signal(SIGALRM, give_up);
    start_server(server_path);
    log_file = memfd_create("log", MFD_CLOEXEC);
    on_exit(show_round, NULL);
    // A copy is made in another way if there are many connections.
    start_clients(forks ? 2 : 40);
    pause_clients();
    // The driver, the server, two workers and two idle connections.
    while (forks && count_processes() != 6) usleep(2000);
    baseline = footprint(server, forks);
    if (forks) CHECK(!pthread_create(&(pthread_t){0}, NULL, reload_for_ever, (void *)(long)server));
    size_t attachment_kinds = forks ? COUNT(attachments) : 3, reflection_kinds = forks ? COUNT(reflections) : 4;
    while (attached < wanted_attachments || reflected < wanted_reflections) {
        if (attached < wanted_attachments && attached * wanted_reflections <= reflected * wanted_attachments)
            play_round(&attachments[attached++ % attachment_kinds], 1);
        else
            play_round(&reflections[reflected++ % reflection_kinds], 0);
        if ((attached + reflected) % 55 == 0) fprintf(stderr, "%d and %d so far, %d kills\n", attached, reflected, kills);
    }
    printf("%d attachments, %d reflections, %d kills, %lu requests: none lost, nothing left\n", attached, reflected,
           kills, requests);
}
