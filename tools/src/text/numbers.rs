//! Numbers as regraft's reports write them.

/// With commas between thousands.
pub fn grouped(number: impl Into<u128>) -> String {
    let mut text = number.into().to_string();
    for position in (1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(position, ',');
    }
    text
}

/// A number with its noun, such as "1 block" or "1,200 blocks".
pub fn quantity(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number as u64), if number == 1 { "" } else { "s" })
}

/// In milliseconds, such as "0.7 ms".
pub fn milliseconds(time: std::time::Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1e3)
}

/// A time with three or four digits, in the unit that suits, such as "25.4 ms".
pub fn duration(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    let Some((size, unit)) = units.into_iter().find(|&(size, _)| nanoseconds as f64 >= size) else {
        return format!("{nanoseconds} ns");
    };
    let value = nanoseconds as f64 / size;
    format!("{value:.*} {unit}", if value < 10.0 { 2 } else { 1 })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_the_unit_that_suits() {
        assert_eq!([999, 1000, 25_400_000, 90_000_000_000].map(duration), ["999 ns", "1.00 µs", "25.4 ms", "90.0 s"]);
    }

    #[test]
    fn thousands_are_set_apart() {
        assert_eq!([0u32, 999, 1000, 123_456, 1_234_567].map(grouped), ["0", "999", "1,000", "123,456", "1,234,567"]);
    }
}
