//! Random C++ programs. Each has every kind of control flow, and prints digests of all that it computes.

use fastrand::Rng;

pub const PROCEDURES: usize = 8;
/// It prints a line for each.
pub const INPUTS: usize = 40;

/// Every loop and call burns fuel, so the program ends.
const PRELUDE: &str = r#"
typedef unsigned long word;
extern "C" int printf(const char *, ...);
extern "C" word strlen(const char *);
static word memory[16], digest;
static long fuel;
static const char *const texts[4] = {"", "one", "three", "seventeen"};
struct Guard { word &value; ~Guard() { digest = digest * 31 + value; } };
"#;

pub fn generate(random: &mut Rng) -> String {
    let names = Vec::from_iter((0..PROCEDURES).map(|number| format!("f{number}")));
    let heads = names.iter().map(|name| {
        let linkage = if random.bool() { "static " } else { "" };
        format!("__attribute__((noinline)) {linkage}word {name}(word a, word b, double x)")
    });
    let heads: Vec<_> = heads.collect();
    let mut text = format!("{PRELUDE}{};\n", heads.join(";\n"));
    text += &format!("static word (*const procedures[])(word, word, double) = {{{}}};\n", names.join(", "));
    let mut writer = Writer { random, labels: 0, has_computed_goto: false };
    for head in heads {
        writer.has_computed_goto = false;
        let body = writer.statements(3);
        text += &format!(
            "{head} {{\nif (--fuel < 0) return a;\nword c = a + b, d = memory[b % 16];\n{body}\
             return a ^ b + c ^ d + (long)x;\n}}\n"
        );
    }
    text + &format!(
        "int main() {{\nfor (word input = 0; input < {INPUTS}; input++) {{\nword result;\nfuel = 300;\n\
         try {{ result = procedures[input % {PROCEDURES}](input * 0x9e3779b97f4a7c15, input, input); }}\n\
         catch (word thrown) {{ result = ~thrown; }}\n\
         for (word value : memory) digest = digest * 33 + value;\nprintf(\"%lx %lx\\n\", result, digest);\n}}\n}}\n"
    )
}

struct Writer<'a> {
    random: &'a mut Rng,
    labels: usize,
    /// Clang refuses a second in one procedure, if a `try` or a destructor lies between them.
    has_computed_goto: bool,
}

impl Writer<'_> {
    fn one_of(&mut self, words: &'static str) -> &'static str {
        self.random.choice(Vec::from_iter(words.split(' '))).expect("there are words")
    }

    fn variable(&mut self) -> &'static str {
        self.one_of("a b c d")
    }

    fn expression(&mut self, depth: u32) -> String {
        let Some(inner) = depth.checked_sub(1) else {
            return match self.random.u32(..6) {
                0 => format!("{}ul", self.random.u64(..) >> self.random.u32(..64)),
                1 => format!("memory[{} % 16]", self.variable()),
                _ => self.variable().to_owned(),
            };
        };
        let [left, right] = [inner, self.random.u32(..depth)].map(|depth| self.expression(depth));
        match self.random.u32(..10) {
            0 => format!("({left} {} ({right} & 63))", self.one_of("<< >>")),
            1 => format!("({left} {} ({right} | 1))", self.one_of("/ %")),
            2 => format!("(word)({}){left}", self.one_of("char short int unsigned bool")),
            3 => format!("({} ? {left} : {right})", self.condition()),
            4 => format!("(word)((unsigned __int128){left} * {right} + {} >> 64)", self.variable()),
            _ => format!("({left} {} {right})", self.one_of("+ - * ^ & | +")),
        }
    }

    fn condition(&mut self) -> String {
        let (left, right, relation) = (self.variable(), self.expression(0), self.one_of("< <= > >="));
        match self.random.u32(..4) {
            0 => format!("({left} & {})", 1 << self.random.u32(..8)),
            1 => format!("((int){left} {relation} (int){right})"),
            2 => format!("(x {relation} {left} % 100)"),
            _ => format!("({left} {relation} {right})"),
        }
    }

    fn call(&mut self) -> String {
        let callee = match self.random.u32(..4) {
            0 => format!("procedures[{} % {PROCEDURES}]", self.variable()),
            _ => format!("f{}", self.random.usize(..PROCEDURES)),
        };
        format!("{callee}({}, {}, x)", self.expression(1), self.variable())
    }

    fn statements(&mut self, depth: u32) -> String {
        (0..self.random.u32(1..=depth + 1)).map(|_| self.statement(depth) + "\n").collect()
    }

    fn statement(&mut self, depth: u32) -> String {
        let (variable, value, condition) = (self.variable(), self.expression(2), self.condition());
        match self.random.u32(..if depth == 0 { 11 } else { 24 }) {
            0..=3 => format!("{variable} += {value};"),
            4 => format!("memory[{variable} % 16] ^= {value};"),
            5 => format!("x = x / 3 + {value} % 1000;"),
            6 | 7 => format!("{variable} ^= {};", self.call()),
            8 => format!("if ({condition} && {variable} % 3 == 0) return {};", self.call()),
            9 => format!("if ({variable} % 13 == 1) throw (word){value};"),
            10 => format!("{variable} += strlen(texts[{value} % 4]) + __sync_fetch_and_add(memory, {variable});"),
            kind => self.compound(kind, depth - 1, &condition),
        }
    }

    fn compound(&mut self, kind: u32, depth: u32, condition: &str) -> String {
        let (variable, body, other) = (self.variable(), self.statements(depth), self.statement(0));
        self.labels += 1;
        let label = format!("label{}", self.labels);
        match kind {
            11..=13 => format!("if {condition} {{\n{body}}} else {{ {other} }}"),
            14 | 15 => format!("for (word i = {variable} % 5; i-- && --fuel > 0;) {{\n{body}if {condition} break;\n}}"),
            16..=18 => {
                let count = self.random.usize(3..12);
                let case =
                    |number| format!("case {number}: {} {}\n", self.statement(0), self.one_of("break; break; ;"));
                let cases: String = (0..count).map(case).collect();
                format!("switch ({variable} % {}) {{\n{cases}default:\n{body}}}", count + 1)
            }
            19 => format!(
                "try {{\n{body}{variable} += {};\n}} catch (word thrown) {{ d ^= thrown; {other} }}",
                self.call()
            ),
            20 => format!("{{ Guard guard{{{variable}}};\n{body}}}"),
            21 if !std::mem::replace(&mut self.has_computed_goto, true) => format!(
                "{{ static void *const ways[] = {{&&{label}_0, &&{label}_1, &&{label}_2}};\ngoto *ways[{variable} % 3];\n\
                 {label}_0: a += 7;\n{label}_1: {other}\n{label}_2: ; }}"
            ),
            // A loop with two ways in.
            22 => format!(
                "if {condition} goto {label};\ndo {{\n{body}{label}: {other}\n}} while (--fuel > 0 && {variable} & 1);"
            ),
            _ => format!(
                "{{ volatile word *room = (word *)__builtin_alloca(8 + {variable} % 64);\n*room = c;\n{body}d += *room; }}"
            ),
        }
    }
}
