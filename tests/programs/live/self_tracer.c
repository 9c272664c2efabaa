// Traces a child, as a debugger does, and then starts its arguments.
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int status, volunteer = fork();
    if (!volunteer) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) != 0);
    waitpid(volunteer, &status, 0);
    int sleeper = fork();
    while (!sleeper) pause();
    printf("%d %ld\n", status, ptrace(PTRACE_SEIZE, sleeper, 0, 0));
    kill(sleeper, SIGKILL);
    fflush(stdout);
    return count > 1 ? execv(arguments[1], arguments + 1) : 0;
}
