//! Symbols as people read them. They come from untrusted files.

use std::borrow::Cow;
use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};
use regraft_ir::{Address, Procedure};

/// A short symbol can stand for a name of exponential length. Past these limits it is shown as it is.
const LONGEST_SYMBOL: usize = 4 << 10;
const LONGEST_NAME: usize = 16 << 10;

/// The words that demanglers put into a name although its symbol does not spell them, other than the shortest.
const IMPLIED_WORDS: &str = "\
    _Accum _BitInt _Float128x _Float16 _Float32x _Float64x _Fract _Sat __float128 __int128 __vector alignof \
    allocator anonymous argument auto basic_iostream basic_istream basic_ostream basic_string bfloat16_t block bool \
    char16_t char32_t char8_t char_traits class clone closure co_await complex const_cast construction constructors \
    covariant decimal128 decimal32 decimal64 decltype default delete destructors double dynamic_cast ellipsis enum \
    extern false float friend function global guard half i128 imaginary initialization invocation isize java keyed \
    lambda literal long namespace noexcept nullptr_t offset operator override parm reference reinterpret_cast \
    resource restrict result return shim short sizeof static_cast struct template temporary this throw thunk \
    transaction true typeid typeinfo u128 union unnamed unsafe unsigned usize variable vector virtual void volatile \
    vtable wchar_t wrapper";

#[derive(Default)]
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() <= LONGEST_NAME { Ok(()) } else { Err(fmt::Error) }
    }
}

/// Rust's older symbols are valid C++ symbols too, and differ by ending in a hash.
fn is_rust(symbol: &str) -> bool {
    let is_hash = |rest: &[u8]| rest.get(16) == Some(&b'E') && rest[..16].iter().all(u8::is_ascii_hexdigit);
    symbol.starts_with("_R") || symbol.rsplit_once("17h").is_some_and(|(_, rest)| is_hash(rest.as_bytes()))
}

/// cpp_demangle reads a conversion to a template parameter, and a literal of a named type, in more than one way. When
/// they nest, that takes exponential time.
fn is_too_ambiguous(symbol: &str) -> bool {
    const MOST: usize = 8;
    let is_ambiguous = |text: &&[u8]| matches!(text, [b'c', b'v', b'T'] | [b'I', b'L', b'1'..=b'9']);
    symbol.as_bytes().windows(3).filter(is_ambiguous).count() > MOST
}

fn demangle_with(symbol: &str, options: DemangleOptions) -> Option<String> {
    if !(symbol.starts_with("_Z") || symbol.starts_with("_R")) || symbol.len() > LONGEST_SYMBOL {
        return None;
    }
    let mut name = Bounded::default();
    match is_rust(symbol).then(|| rustc_demangle::try_demangle(symbol)) {
        Some(Ok(rust)) => write!(name, "{rust:#}").ok()?,
        _ if is_too_ambiguous(symbol) => return None,
        _ => Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options).ok()?,
    }
    Some(name.0)
}

/// A C++ or Rust symbol's name. Any other symbol is its own name.
pub fn demangle(symbol: &str) -> Cow<'_, str> {
    demangle_with(symbol, DemangleOptions::new()).map_or(symbol.into(), Cow::from)
}

/// Like [`demangle`], without C++'s parameter and result types.
pub fn demangle_briefly(symbol: &str) -> Cow<'_, str> {
    demangle_with(symbol, DemangleOptions::new().no_params().no_return_type()).map_or(symbol.into(), Cow::from)
}

pub fn procedure_name(symbol: Option<&str>, address: Address) -> Cow<'_, str> {
    symbol.map_or_else(|| Procedure::name_from(None, address), demangle)
}

pub fn name_of(procedure: &Procedure) -> Cow<'_, str> {
    procedure_name(procedure.symbol.as_deref(), procedure.address)
}

/// The parts of `text` that a symbol must spell out if its name holds them. Looking for them is much faster than
/// demangling.
pub fn spelled_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_').filter(|word| {
        word.len() > 3 && !word.starts_with(|letter: char| letter.is_ascii_digit()) && !IMPLIED_WORDS.contains(word)
    })
}

/// Whether a character could drive a terminal, or reorder the text around it.
pub fn is_unprintable(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text with escapes in place of the characters that could drive a terminal. Names come from untrusted files.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if is_unprintable(letter) { shown.extend(letter.escape_default()) } else { shown.push(letter) }
    }
    shown
}

pub fn signal_name(number: i32) -> String {
    const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(number).ok().and_then(|number| SIGNALS.split_whitespace().nth(number.checked_sub(1)?));
    name.map_or_else(|| format!("signal {number}"), |name| format!("SIG{name}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLES: [(&str, &str); 6] = [
        ("main", "main"),
        ("_Znonsense", "_Znonsense"),
        ("_ZN5shape4areaEPKcm", "shape::area(char const*, unsigned long)"),
        ("_ZNSsixEm", "std::string::operator[](unsigned long)"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
    ];

    #[test]
    fn names_are_demangled_without_hashes() {
        for (symbol, name) in SAMPLES {
            assert_eq!(demangle(symbol), name);
        }
        assert_eq!(demangle_briefly("_ZN5shape4areaEPKcm"), "shape::area");
    }

    #[test]
    fn a_symbol_holds_the_spelled_words_of_its_name() {
        assert_eq!(spelled_words("*shape::area(unsigned l?ng)").collect::<Vec<_>>(), ["shape", "area"]);
        for (symbol, name) in SAMPLES {
            assert!(spelled_words(name).all(|word| symbol.contains(word)), "{name}");
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_step_stays_mangled() {
        let steps: String = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars().map(|n| format!("S_IS{n}_S{n}_E")).collect();
        assert!(demangle(&format!("_Z1f1pIiiE{}", &steps[..30])).starts_with("f(p<int, int>, p<p<int, int>"));
        let symbol = format!("_Z1f1pIiiE{steps}");
        assert_eq!(demangle(&symbol), symbol);
    }

    #[test]
    fn a_symbol_that_takes_exponential_time_to_read_stays_mangled() {
        let nested = |depth| format!("_Z1f{}i{}", "1aIL".repeat(depth), "0EE".repeat(depth));
        assert!(demangle(&nested(2)).starts_with("f(a<"));
        for symbol in [nested(12), format!("_Z{}", "cvT_I".repeat(22))] {
            assert_eq!(demangle(&symbol), symbol);
        }
    }

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(printable("a\x1b[31m\n\u{9b}\u{202e}ü\""), "a\\u{1b}[31m\\n\\u{9b}\\u{202e}ü\"");
    }

    #[test]
    fn signals_have_the_systems_numbers() {
        let numbers = [libc::SIGHUP, libc::SIGSEGV, libc::SIGSYS, 40, 0];
        assert_eq!(numbers.map(signal_name), ["SIGHUP", "SIGSEGV", "SIGSYS", "signal 40", "signal 0"]);
    }
}
