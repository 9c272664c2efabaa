// The oracle for counts and for unwinding: see step_through in api.h.
#define WIN32_LEAN_AND_MEAN
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

enum { TRAP_FLAG = 0x100, CHAINED = 4 };

extern char after_work[];
void call_stepping(void (*work)(void));
static CONTEXT caller;
static DWORD64 base, size;
static unsigned *steps;

__asm__("call_stepping:\n sub $40, %rsp\n pushfq\n orq $0x100, (%rsp)\n popfq\n nop\n"
        "call *%rcx\n after_work: add $40, %rsp\n ret");

static RUNTIME_FUNCTION *first_part(DWORD64 address) {
    DWORD64 module;
    RUNTIME_FUNCTION *part = RtlLookupFunctionEntry(address, &module, NULL);
    for (BYTE *info; part && (info = (BYTE *)module + part->UnwindData)[0] >> 3 & CHAINED;)
        part = (RUNTIME_FUNCTION *)(info + 4 + 2 * (info[2] + 1 & ~1));
    return part;
}

// Windows takes pops before a jump out of the function for an epilogue. Wine 8 does not, so it is done here.
static BOOL unwind_tail_call(CONTEXT *context) {
    BYTE *at = (BYTE *)context->Rip;
    CONTEXT popped = *context;
    for (; (at[at[0] == 0x41] & 0xf8) == 0x58; at += 1 + (at[0] == 0x41), popped.Rsp += 8)
        (&popped.Rax)[at[0] == 0x41 ? 8 + (at[1] & 7) : at[0] & 7] = *(DWORD64 *)popped.Rsp;
    BOOL leaves = (at[0] == 0xff && at[1] == 0x25) || ((at[0] & 0xf8) == 0x48 && at[1] == 0xff && (at[2] & 0x38) == 0x20);
    if (at[0] == 0xe9 || at[0] == 0xeb) {
        DWORD64 to = (DWORD64)(at[0] == 0xe9 ? at + 5 + *(int *)(at + 1) : at + 2 + (signed char)at[1]);
        RUNTIME_FUNCTION *own = first_part(context->Rip), *other = first_part(to);
        leaves = !other || other->BeginAddress != own->BeginAddress;
    }
    if (leaves) *context = popped;
    return leaves;
}

static BOOL unwinds(CONTEXT context) {
    for (int frames = 0; frames < 64 && context.Rsp < caller.Rsp; frames++) {
        DWORD64 module, frame;
        void *data;
        RUNTIME_FUNCTION *part = RtlLookupFunctionEntry(context.Rip, &module, NULL);
        if (part && !unwind_tail_call(&context)) {
            RtlVirtualUnwind(0, module, context.Rip, part, &context, &data, &frame, NULL);
        } else {
            context.Rip = *(DWORD64 *)context.Rsp;
            context.Rsp += 8;
        }
    }
    // From rbx to rdi, and from r12 to r15.
    return context.Rip == (DWORD64)after_work && !memcmp(&context.Rbx, &caller.Rbx, 5 * 8) &&
           !memcmp(&context.R12, &caller.R12, 4 * 8) && !memcmp(&context.Xmm6, &caller.Xmm6, 10 * 16);
}

static LONG on_step(EXCEPTION_POINTERS *exception) {
    CONTEXT *context = exception->ContextRecord;
    if (exception->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP) return EXCEPTION_CONTINUE_SEARCH;
    if (context->Rip == (DWORD64)after_work - 2) caller = *context;
    if (context->Rip - base < size && steps[context->Rip - base]++ == 0 && !unwinds(*context))
        printf("cannot unwind from %#llx\n", context->Rip - base);
    if (context->Rip != (DWORD64)after_work) context->EFlags |= TRAP_FLAG;
    return EXCEPTION_CONTINUE_EXECUTION;
}

__declspec(dllexport) void step_through(void (*work)(void)) {
    base = (DWORD64)GetModuleHandleA(NULL);
    size = ((IMAGE_NT_HEADERS *)(base + ((IMAGE_DOS_HEADER *)base)->e_lfanew))->OptionalHeader.SizeOfImage;
    steps = calloc(size, sizeof *steps);
    void *handler = AddVectoredExceptionHandler(1, on_step);
    call_stepping(work);
    RemoveVectoredExceptionHandler(handler);
    FILE *file = fopen("steps.txt", "wb");
    for (DWORD64 address = 0; address < size; address++)
        if (steps[address]) fprintf(file, "%llu %u\n", address, steps[address]);
    fclose(file);
}
