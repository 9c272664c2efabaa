//! What procedures take and give: as the debug information says, or as the user states it.

use regraft_ir::{Extension, ProcedureId, Scalar, Signature, Type, Width};
use regraft_reader::{Input, Lines, ReadOptions};
use rustc_hash::FxHashMap;

const DEEPEST: usize = 16;
const LONGEST_ARRAY: u64 = 4096;

pub fn from_debug_information(input: &Input, options: &ReadOptions) -> FxHashMap<ProcedureId, Signature> {
    let debug = Lines::of(&input.component.path, &input.bytes, options);
    let mut known = debug.as_ref().map(regraft_reader::Lines::signatures).unwrap_or_default();
    // A name such as `scale.isra.0` is that of a copy whose parameters the compiler has changed.
    let plain = input.component.procedures.iter().filter(|(_, procedure)| !procedure.raw_name().contains('.'));
    plain.filter_map(|(id, procedure)| Some((id, known.remove(&procedure.address)?))).collect()
}

/// `NAME(TYPE, …) -> TYPE`, where the last parameter may be `...` and the result may be left out.
pub fn parse(text: &str) -> Result<(String, Signature), String> {
    let (name, rest) = text.split_once('(').ok_or("expected NAME(TYPE, ...) -> TYPE")?;
    let (mut parser, mut signature) = (Parser(rest), Signature::default());
    while !parser.take(")") {
        if !signature.parameters.is_empty() {
            parser.expect(",")?;
        }
        if parser.take("...") {
            signature.is_variadic = true;
            parser.expect(")")?;
            break;
        }
        signature.parameters.push(parser.kind(0)?);
    }
    if parser.take("->") {
        signature.result = Some(parser.kind(0)?);
    }
    match parser.0.trim() {
        "" => Ok((name.trim().to_owned(), signature)),
        rest => Err(format!("unexpected `{rest}`")),
    }
}

struct Parser<'a>(&'a str);

impl Parser<'_> {
    fn take(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.take(token) { Ok(()) } else { Err(format!("expected `{token}` before `{}`", self.0.trim())) }
    }

    fn word(&mut self) -> &str {
        let text = self.0.trim_start();
        let word;
        (word, self.0) = text.split_at(text.find(|letter: char| !letter.is_ascii_alphanumeric()).unwrap_or(text.len()));
        word
    }

    fn kind(&mut self, depth: usize) -> Result<Type, String> {
        if depth < DEEPEST && self.take("{") {
            return self.structure(depth);
        }
        let word = self.word();
        let width = |bits: &str| Width::from_bytes(bits.parse::<usize>().ok().filter(|bits| bits % 8 == 0)? / 8);
        let scalar = match word.split_at_checked(1) {
            _ if word == "ptr" => Some(Scalar::WORD),
            Some(("i" | "u", "128")) => {
                let fields = vec![(0, Scalar::WORD), (8, Scalar::WORD)];
                return Ok(Type::Aggregate { size: 16, alignment: 16, fields });
            }
            Some((sign @ ("i" | "u"), bits)) => {
                width(bits).map(|from| Scalar::Integer(Extension { from, signed: sign == "i" }))
            }
            Some(("f", bits @ ("32" | "64"))) => width(bits).map(Scalar::Float),
            _ => None,
        };
        scalar.map(Type::Scalar).ok_or_else(|| {
            format!("`{word}` is not a type: use i8 to i128, u8 to u128, f32, f64, ptr or {{TYPE, TYPE[N]}}")
        })
    }

    /// Lays its members out as C does.
    fn structure(&mut self, depth: usize) -> Result<Type, String> {
        let (mut end, mut strictest, mut all) = (0_u64, 1, Vec::new());
        loop {
            let (size, alignment, fields) = match self.kind(depth + 1)? {
                Type::Scalar(scalar) => (scalar.width().bytes(), scalar.width().bytes(), vec![(0, scalar)]),
                Type::Aggregate { size, alignment, fields } => (size, alignment, fields),
                unportable => return Ok(unportable),
            };
            let mut count = 1;
            if self.take("[") {
                let stated = self.word().parse().ok().filter(|count| (1..=LONGEST_ARRAY).contains(count));
                count = stated.ok_or("an array has 1 to 4096 members")?;
                self.expect("]")?;
            }
            let start = end.next_multiple_of(alignment);
            (end, strictest) = (start + count * size, strictest.max(alignment));
            if end > LONGEST_ARRAY * 16 {
                return Err("a structure is too large".to_owned());
            }
            for member in (0..count).map(|index| start + index * size) {
                all.extend(fields.iter().map(|&(offset, field)| (member + offset, field)));
            }
            if self.take("}") {
                let size = end.next_multiple_of(strictest);
                return Ok(Type::Aggregate { size, alignment: strictest, fields: all });
            }
            self.expect(",")?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_structure_is_laid_out_as_in_c() {
        let (name, signature) = parse(" f ( {u8, {f32[2]}, i16}, ... ) -> ptr").unwrap();
        let [Type::Aggregate { size: 16, alignment: 4, fields }] = &signature.parameters[..] else {
            panic!("{signature:?}")
        };
        assert_eq!(fields.iter().map(|&(offset, _)| offset).collect::<Vec<_>>(), [0, 4, 8, 12]);
        assert_eq!((&*name, signature.is_variadic, signature.result), ("f", true, Some(Type::Scalar(Scalar::WORD))));
    }

    #[test]
    fn a_malformed_signature_says_what_is_wrong() {
        let deep = format!("f({}", "{".repeat(100));
        let cases = [
            ("f", "NAME("),
            ("f(int)", "`int`"),
            ("f(i8", "`,`"),
            ("f() x", "`x`"),
            ("f({i8[0]})", "array"),
            (&deep, "not a type"),
        ];
        for (text, complaint) in cases {
            assert!(parse(text).unwrap_err().contains(complaint), "{text}");
        }
    }
}
