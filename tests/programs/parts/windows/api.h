// What the tests use of Windows and its C library. There is no SDK for Microsoft's ABI here, and windows.h is slow.
#pragma once
#ifdef __cplusplus
extern "C" {
#endif

#define IMPORTED __declspec(dllimport)
#define EXPORTED __declspec(dllexport)
#define NOINLINE __attribute__((noinline))

IMPORTED int printf(const char *, ...);
IMPORTED int fflush(void *);
IMPORTED __attribute__((noreturn)) void exit(int);

IMPORTED void *ConvertThreadToFiber(void *);
IMPORTED void *CreateFiber(unsigned long long, void (*)(void *), void *);
IMPORTED void *CreateThread(void *, unsigned long long, unsigned (*)(void *), void *, unsigned, unsigned *);
IMPORTED int FreeLibrary(void *);
IMPORTED unsigned GetLastError(void);
IMPORTED void *GetProcAddress(void *, const char *);
IMPORTED void *LoadLibraryA(const char *);
IMPORTED void RaiseException(unsigned, unsigned, unsigned, const void *);
IMPORTED void SetLastError(unsigned);
IMPORTED void SwitchToFiber(void *);
IMPORTED int TerminateProcess(void *, unsigned);
IMPORTED unsigned TlsAlloc(void);
IMPORTED unsigned WaitForSingleObject(void *, unsigned);

// Runs `work` an instruction at a time. It prints where the stack could not be unwound, and writes how often each of
// the program's instructions ran to steps.txt.
IMPORTED void step_through(void (*work)(void));

static inline void run_thread(unsigned (*start)(void *), void *argument) {
    WaitForSingleObject(CreateThread(0, 0, start, argument, 0, 0), ~0u);
}

#ifdef __cplusplus
}
#endif
