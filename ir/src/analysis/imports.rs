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
            "abort" | "exit" | "_exit" | "_Exit" | "quick_exit" | "pthread_exit" | "thrd_exit" => Self::Never,
            "longjmp" | "_longjmp" | "siglongjmp" | "__longjmp_chk" | "__libc_start_main" => Self::Never,
            // Failed checks.
            "__assert_fail" | "__assert_perror_fail" => Self::Never,
            "__stack_chk_fail" | "__chk_fail" | "__fortify_fail" => Self::Never,
            // C++ exceptions.
            "_Unwind_Resume" | "__cxa_throw" | "__cxa_rethrow" | "__cxa_throw_bad_array_new_length" => Self::Never,
            "__cxa_bad_cast" | "__cxa_bad_typeid" | "__cxa_call_unexpected" | "__cxa_pure_virtual" => Self::Never,
            "_ZSt9terminatev" => Self::Never,
            _ if name.starts_with("_ZSt") && name.contains("__throw_") => Self::Never,
            // Windows.
            "ExitProcess" | "ExitThread" | "FreeLibraryAndExitThread" | "_CxxThrowException" => Self::Never,
            "_invoke_watson" | "_invalid_parameter_noinfo_noreturn" | "__std_terminate" => Self::Never,
            // Memory and strings.
            "memcpy" | "memmove" | "memset" | "memcmp" | "bcmp" | "memchr" | "memrchr" | "mempcpy" => Self::Once,
            "strlen" | "strnlen" | "wcslen" | "strcpy" | "strncpy" | "stpcpy" | "strcat" => Self::Once,
            "strcmp" | "strncmp" | "strcasecmp" | "strncasecmp" | "wmemcmp" => Self::Once,
            "strchr" | "strrchr" | "strstr" | "strspn" | "strcspn" | "strpbrk" => Self::Once,
            // A thread's own state.
            "__errno_location" | "_errno" | "GetLastError" | "SetLastError" | "TlsGetValue" => Self::Once,
            "__ctype_b_loc" | "__ctype_tolower_loc" | "__ctype_toupper_loc" | "tolower" | "toupper" => Self::Once,
            // Mathematics.
            "floor" | "ceil" | "round" | "trunc" | "fmod" | "frexp" | "ldexp" => Self::Once,
            "sqrt" | "pow" | "exp" | "log" | "log2" | "log10" | "sin" | "cos" | "tan" => Self::Once,
            _ => Self::Unknown,
        }
    }
}
