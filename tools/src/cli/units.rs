//! Times and sizes on the command line.

use std::time::Duration;

/// Keeps sums of instants and times from overflowing.
const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

fn scaled(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|letter: char| letter.is_alphabetic()).unwrap_or(text.len()));
    let &(_, factor) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    Some(number.parse::<f64>().ok().filter(|number| *number >= 0.0)? * factor)
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = scaled(text, &[("", 1.0), ("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)]);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).filter(|&time| time <= LONGEST);
    time.ok_or_else(|| "expected a time such as 500ms, 10s, 5m or 2h".to_owned())
}

/// A bare number is bytes, and `K` is 1,024 of them.
pub fn size(text: &str) -> Result<u64, String> {
    let text = text.strip_suffix("iB").or_else(|| text.strip_suffix('B')).unwrap_or(text);
    let units = [("", 0), ("K", 10), ("M", 20), ("G", 30), ("T", 40)].map(|(name, bits)| (name, (1u64 << bits) as f64));
    scaled(text, &units).map(|bytes| bytes as u64).ok_or_else(|| "expected a size such as 64K, 200M or 2G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_sizes_take_units_and_fractions() {
        let times = ["250ms", "1.5", "2s", "3m"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(times, [250, 1500, 2000, 180_000]);
        assert_eq!(["7", "1.5K", "2MiB", "1g"].map(|text| size(text).unwrap()), [7, 1536, 2 << 20, 1 << 30]);
        for text in ["", "s", "-1s", "1x", "inf", "nan", "1e9", "99999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
