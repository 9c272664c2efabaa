//! What is known of the C library: the signatures of common functions, and the functions whose data differs
//! between the instruction sets.

use regraft_ir::{Extension, Scalar, Signature, Type, Width};

/// Each letter is a parameter, and the last is the result: a word, a double, a float, or nothing.
const SIGNATURES: [(&str, &str); 12] = [
    ("-", "abort __stack_chk_fail"),
    ("w", "__errno_location __ctype_b_loc __ctype_tolower_loc __ctype_toupper_loc"),
    ("ww", "strlen strdup malloc puts putchar tolower toupper atoi atol getenv strerror fclose fflush close"),
    ("w-", "free exit _exit"),
    ("www", "strcmp strcpy stpcpy strcat strchr strrchr strstr strspn strcspn strpbrk strnlen calloc realloc fputs"),
    ("wwww", "memcpy memmove memset memcmp bcmp memchr mempcpy strncmp strncpy strtol strtoul read write kernel.*"),
    ("wwwww", "__memcpy_chk __memmove_chk __memset_chk fread fwrite qsort"),
    ("wwd", "strtod"),
    ("dd", "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan floor ceil round trunc rint"),
    ("ddd", "pow fmod atan2 hypot fmin fmax"),
    ("ff", "sqrtf expf logf sinf cosf tanf floorf ceilf roundf truncf"),
    ("fff", "powf fmodf atan2f fminf fmaxf"),
];

/// More functions whose parameters and results are integers, pointers and doubles. Liveness finds how many there are.
pub const SCALAR_FUNCTIONS: &str = "\
    printf fprintf sprintf snprintf asprintf dprintf __printf_chk __fprintf_chk __sprintf_chk __snprintf_chk \
    __asprintf_chk __dprintf_chk scanf fscanf sscanf __isoc99_scanf __isoc99_fscanf __isoc99_sscanf __isoc23_scanf \
    __isoc23_fscanf __isoc23_sscanf __isoc23_strtol __isoc23_strtoul __isoc23_strtoll __isoc23_strtoull __assert_fail \
    strtoll strtoull atof atoll strcasecmp strncasecmp strncat strndup strtok strtok_r strsep strchrnul memrchr memmem \
    __strcpy_chk __strcat_chk __strncpy_chk __stpcpy_chk bsearch aligned_alloc posix_memalign reallocarray fopen fopen64 \
    fdopen fgets fgetc fputc getc putc getchar ungetc feof ferror fseek ftell rewind perror lseek lseek64 getpid time \
    rand srand abs labs ldexp frexp modf sinh cosh tanh fabs copysign lround lrint";

/// Variables that are the same on both instruction sets.
pub const VARIABLES: &str = "stdin stdout stderr environ __environ optarg optind opterr optopt __stack_chk_guard";

/// Why some functions cannot be called from translated code, and their names.
const PROBLEMS: [(&str, &str); 8] = [
    ("finds thread-local storage", "__tls_get_addr"),
    (
        "takes a va_list, whose layout differs",
        "vprintf vfprintf vsprintf vsnprintf vasprintf vdprintf vscanf vfscanf vsscanf vsyslog vwprintf vfwprintf \
         vswprintf verr verrx vwarn vwarnx __vprintf_chk __vfprintf_chk __vsprintf_chk __vsnprintf_chk \
         __vasprintf_chk __vdprintf_chk __vsyslog_chk __isoc99_v* __isoc23_v*",
    ),
    (
        "saves or restores the registers of one instruction set",
        "setjmp _setjmp sigsetjmp __sigsetjmp longjmp _longjmp siglongjmp __longjmp_chk getcontext setcontext \
         makecontext swapcontext vfork clone _Unwind_* mcount _mcount __fentry__",
    ),
    (
        "uses a structure whose layout differs",
        "stat stat64 lstat lstat64 fstat fstat64 fstatat fstatat64 __xstat* __lxstat* __fxstat* ftw* nftw* fts_* \
         epoll_ctl epoll_wait epoll_pwait* pthread_mutex* pthread_attr_* pthread_condattr_* pthread_barrierattr_* \
         mtx_* semctl",
    ),
    ("takes numbers whose meaning differs", "syscall ptrace open open64 openat openat64 __open_2 __open64_2 getauxval"),
    (
        "controls floating point, which translated code leaves as it is",
        "feset* feget* fetest* feclear* feraise* fehold* feupdate* feenable*",
    ),
    (
        "uses long double, whose format differs",
        "strtold wcstold sqrtl cbrtl expl exp2l logl log2l log10l sinl cosl tanl asinl acosl atanl atan2l powl fmodl \
         floorl ceill roundl truncl rintl fabsl frexpl ldexpl modfl hypotl __addtf3 __subtf3 __multf3 __divtf3",
    ),
    (
        "passes complex floats, which the conventions pack differently",
        "cabsf cargf cexpf clogf cpowf csqrtf csinf ccosf ctanf __mulsc3 __divsc3",
    ),
];

/// Whether a list has a name. An entry that ends in `*` stands for all names that start so.
pub fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start)))
}

pub fn problem(name: &str) -> Option<&'static str> {
    PROBLEMS.iter().find(|(_, names)| lists(names, name)).map(|&(problem, _)| problem)
}

/// Whether it is known to be in the mathematical library.
pub fn is_mathematical(name: &str) -> bool {
    SIGNATURES.iter().any(|(letters, names)| !letters.contains(['w', '-']) && lists(names, name))
}

pub fn signature(name: &str) -> Option<Signature> {
    let (letters, _) = SIGNATURES.iter().find(|(_, names)| lists(names, name))?;
    let kind = |letter| match letter {
        'w' => Some(Type::Scalar(Scalar::Integer(Extension::NONE))),
        'd' => Some(Type::Scalar(Scalar::Float(Width::W64))),
        'f' => Some(Type::Scalar(Scalar::Float(Width::W32))),
        _ => None,
    };
    let mut kinds = letters.chars().map(kind);
    let result = kinds.next_back()?;
    Some(Signature { parameters: kinds.flatten().collect(), result, is_variadic: false })
}
