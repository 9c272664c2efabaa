//! Text in Graphviz's language.

/// Graphviz refuses a quoted string of more than 16 KiB, but joins several.
const LONGEST_PIECE: usize = 4096;

/// Left-justified lines in which nothing has a special meaning.
pub fn label(text: &str) -> String {
    let (mut quoted, mut piece_start) = (String::from('"'), 0);
    for letter in text.chars() {
        match letter {
            '\n' => quoted += "\\l",
            '&' => quoted += "&amp;",
            '"' | '\\' => quoted.extend(['\\', letter]),
            _ => quoted.push(letter),
        }
        if quoted.len() - piece_start > LONGEST_PIECE {
            quoted += "\" + \"";
            piece_start = quoted.len();
        }
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_cannot_end_its_string_or_name_an_entity() {
        assert_eq!(label("a\"]; \\N &lt;\n"), r#""a\"]; \\N &amp;lt;\l""#);
    }

    #[test]
    fn a_long_label_comes_in_pieces() {
        let quoted = label(&"x".repeat(20_000));
        assert!(quoted.split(" + ").all(|piece| piece.len() < 2 * LONGEST_PIECE));
        assert_eq!(quoted.matches('x').count(), 20_000);
    }
}
