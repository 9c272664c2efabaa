//! What the C and C++ standards, and POSIX, promise about how library functions return.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Never,
    /// Exactly once, in the same process, and without calling back.
    Once,
    /// It may block for good, exit, throw, fork or return twice.
    Unknown,
}

impl Returns {
    pub fn of_import(name: &str) -> Self {
        match name {
            "abort"
            | "exit"
            | "_exit"
            | "_Exit"
            | "quick_exit"
            | "longjmp"
            | "_longjmp"
            | "siglongjmp"
            | "__longjmp_chk"
            | "pthread_exit"
            | "thrd_exit"
            | "__assert_fail"
            | "__assert_perror_fail"
            | "__stack_chk_fail"
            | "__chk_fail"
            | "__fortify_fail"
            | "__libc_start_main"
            | "_Unwind_Resume"
            | "__cxa_throw"
            | "__cxa_rethrow"
            | "__cxa_bad_cast"
            | "__cxa_bad_typeid"
            | "__cxa_call_unexpected"
            | "__cxa_throw_bad_array_new_length"
            | "__cxa_pure_virtual"
            | "_ZSt9terminatev" => Self::Never,
            "ExitProcess"
            | "ExitThread"
            | "FreeLibraryAndExitThread"
            | "_CxxThrowException"
            | "_invoke_watson"
            | "_invalid_parameter_noinfo_noreturn"
            | "__std_terminate" => Self::Never,
            _ if name.starts_with("_ZSt") && name.contains("__throw_") => Self::Never,
            "memcpy"
            | "memmove"
            | "memset"
            | "memcmp"
            | "bcmp"
            | "memchr"
            | "memrchr"
            | "mempcpy"
            | "strlen"
            | "strnlen"
            | "strcmp"
            | "strncmp"
            | "strcpy"
            | "strncpy"
            | "stpcpy"
            | "strcat"
            | "strchr"
            | "strrchr"
            | "strstr"
            | "strspn"
            | "strcspn"
            | "strpbrk"
            | "strcasecmp"
            | "strncasecmp"
            | "wcslen"
            | "wmemcmp"
            | "__errno_location"
            | "_errno"
            | "GetLastError"
            | "SetLastError"
            | "TlsGetValue"
            | "__ctype_b_loc"
            | "__ctype_tolower_loc"
            | "__ctype_toupper_loc"
            | "tolower"
            | "toupper"
            | "floor"
            | "ceil"
            | "round"
            | "trunc"
            | "fmod"
            | "frexp"
            | "ldexp"
            | "sqrt"
            | "pow"
            | "exp"
            | "log"
            | "log2"
            | "log10"
            | "sin"
            | "cos"
            | "tan" => Self::Once,
            _ => Self::Unknown,
        }
    }
}
