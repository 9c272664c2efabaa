// Runs regraft, and kills it at a chosen step. A step is the start or the end of one of its system calls, from its
// first `ptrace` on. So each kill finds it at work, and the short, delicate moments get their share on any machine.
#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { UNTRACED = -1, NEVER = 0 };

struct ending {
    int status;
    long steps;
};

static int is_ptrace_call(int thread) {
    struct __ptrace_syscall_info call;
    return ptrace(PTRACE_GET_SYSCALL_INFO, thread, sizeof call, &call) > 0 && call.op == PTRACE_SYSCALL_INFO_ENTRY &&
           call.entry.nr == SYS_ptrace;
}

// Its output goes to `log`. Orphans that end meanwhile are reaped.
static struct ending run(char **words, int log, long fatal_step) {
    int victim = vfork();
    if (!victim) {
        dup2(log, STDOUT_FILENO), dup2(log, STDERR_FILENO);
        if (fatal_step != UNTRACED) ptrace(PTRACE_TRACEME, 0, 0, 0);
        execv(words[0], words), _exit(127);
    }
    for (struct ending ending = {0, 0};;) {
        int thread = waitpid(-1, &ending.status, __WALL), signal = WSTOPSIG(ending.status);
        CHECK(thread > 0);
        if (!WIFSTOPPED(ending.status)) {
            if (thread == victim) return ending;
            continue;
        }
        int is_step = signal == (SIGTRAP | 0x80), is_ours = is_step || signal == SIGTRAP || signal == SIGSTOP;
        if (signal == SIGTRAP) ptrace(PTRACE_SETOPTIONS, thread, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE);
        if (is_step && (ending.steps || is_ptrace_call(thread)) && ++ending.steps == fatal_step) kill(victim, SIGKILL);
        ptrace(PTRACE_SYSCALL, thread, 0, is_ours ? 0 : signal);
    }
}
