// All that regraft could leave behind, as text.
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <string.h>

static FILE *footprint_text;

static void add_lines(const char *path, const char *start) {
    FILE *file = fopen(path, "re");
    for (char line[512]; file && fgets(line, sizeof line, file);)
        if (!strncmp(line, start, strlen(start))) fprintf(footprint_text, "%s: %s", path, line);
    if (file) fclose(file);
}

static void add_process(const char *status) { add_lines(status, "Name:"); }

static void add_thread(const char *status) {
    const char *fields[] = {"TracerPid:", "State:\tT", "SigBlk:", "SigPnd:", "ShdPnd:", "SigCgt:", "Seccomp:"};
    for (size_t field = 0; field < sizeof fields / sizeof *fields; field++) add_lines(status, fields[field]);
}

static void add_descriptor(const char *link) {
    char target[256] = "";
    if (readlink(link, target, sizeof target - 1) > 0) fprintf(footprint_text, "%s: %s\n", link, target);
}

static void add_each(void (*add)(const char *), const char *pattern, int pid) {
    char paths[64];
    glob_t found;
    snprintf(paths, sizeof paths, pattern, pid);
    if (glob(paths, 0, NULL, &found)) return;
    for (size_t index = 0; index < found.gl_pathc; index++) add(found.gl_pathv[index]);
    globfree(&found);
}

static int add_file(const char *path, const struct stat *, int, struct FTW *) {
    return fprintf(footprint_text, "file: %s\n", path) < 0;
}

// The mappings, and a hash of the code in them. A killed regraft may leave its stub in the padding of the vDSO.
static void add_memory(const char *process) {
    static uint64_t page[512];
    char path[64], line[512], mode[5];
    FILE *maps = fopen(strcat(strcpy(path, process), "/maps"), "re");
    int memory = open(strcat(strcpy(path, process), "/mem"), O_RDONLY | O_CLOEXEC);
    uint64_t hash = 0;
    for (unsigned long at, end; maps && fgets(line, sizeof line, maps); fputs(line, footprint_text)) {
        CHECK(sscanf(line, "%lx-%lx %4s", &at, &end, mode) == 3);
        int is_code = mode[2] == 'x' && !strstr(line, "[vdso]");
        for (; is_code && at < end && pread(memory, page, sizeof page, at) > 0; at += sizeof page)
            for (int word = 0; word < 512; word++) hash = hash * 31 + page[word];
    }
    fprintf(footprint_text, "code: %lx\n", hash);
    if (maps) fclose(maps);
    close(memory);
}

static void add_stray_descriptor(const char *link) {
    char target[256] = "";
    if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, "memfd:")) fprintf(footprint_text, "%s\n", target);
}

// A forking server's processes come and go, but are all alike. Zombies are passed over: only regraft can make process 1
// reap a copy, so one that is killed leaves it.
static void add_relative(const char *process) {
    int pid = atoi(process + strlen("/proc/"));
    char program[64];
    if (pid == getpid() || access(strcat(strcpy(program, process), "/exe"), F_OK)) return;
    add_memory(process);
    add_each(add_stray_descriptor, "/proc/%d/fd/*", pid);
}

// The caller frees it.
static char *footprint(int server, int forks) {
    char *text;
    size_t size;
    footprint_text = open_memstream(&text, &size);
    add_each(add_memory, "/proc/%d", server);
    add_each(add_thread, "/proc/%d/task/*/status", server);
    add_each(add_descriptor, "/proc/%d/fd/*", server);
    if (forks) add_each(add_relative, "/proc/[0-9]*", 0);
    else add_each(add_process, "/proc/[0-9]*/status", 0);
    add_lines("/proc/self/mounts", "");
    nftw(".", add_file, 8, FTW_PHYS);
    fclose(footprint_text);
    return text;
}

// Prints the lines of `text` that `other` lacks.
static void print_surplus(const char *sign, const char *text, const char *other) {
    for (size_t size; *text; text += size)
        if (size = strcspn(text, "\n") + 1, !memmem(other, strlen(other), text, size))
            printf("%s %.*s", sign, (int)size, text);
}
