//! The flags that say when to catch a process.

use std::ops::RangeInclusive;
use std::time::Duration;

use regraft::diagnose::Trigger;
use regraft::internal::cli::units;

const LEAK_PERIOD: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Triggers [default: --on-crash, or --on-start with --series]")]
pub struct Arguments {
    /// At once
    #[arg(long)]
    on_start: bool,
    /// Each time that this much has passed
    #[arg(long, value_name = "TIME", value_parser = period)]
    every: Option<Duration>,
    /// When a signal is about to kill it
    #[arg(long)]
    on_crash: bool,
    /// When it exits with this status, or with `any` or `nonzero`; may repeat
    #[arg(long, value_name = "STATUS", value_parser = statuses)]
    on_exit: Vec<RangeInclusive<u8>>,
    /// When a thread has been deadlocked or blocked for this long
    #[arg(long, value_name = "TIME", value_parser = period)]
    on_hang: Option<Duration>,
    /// When it has used more of one processor for this long, such as 80%:10s
    #[arg(long, value_name = "PERCENT:TIME", value_parser = load)]
    on_cpu: Option<(f64, Duration)>,
    /// When more of it is resident
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    on_memory: Option<u64>,
    /// When its leaks have grown by more; they are searched for each minute, or each TIME
    #[arg(long, value_name = "SIZE[:TIME]", value_parser = growth)]
    on_leaks: Option<(u64, Duration)>,
    /// When this procedure is called; may repeat
    #[arg(long, value_name = "NAME")]
    on_call: Vec<String>,
    /// When this procedure returns this number, or any `error` from -4095 to -1; may repeat
    #[arg(long, value_name = "NAME=VALUE", value_parser = result)]
    on_return: Vec<(String, RangeInclusive<i64>)>,
}

impl Arguments {
    pub fn all(&self, is_series: bool) -> Vec<Trigger> {
        let chosen = [
            self.on_start.then(Trigger::start),
            self.every.map(Trigger::every),
            self.on_crash.then(Trigger::crash),
            (!self.on_exit.is_empty()).then(|| Trigger::exit(self.on_exit.iter().cloned().flatten())),
            self.on_hang.map(Trigger::hang),
            self.on_cpu.map(|(share, time)| Trigger::cpu(share, time)),
            self.on_memory.map(Trigger::memory),
            self.on_leaks.map(|(bytes, period)| Trigger::leaks(bytes, period)),
        ];
        let mut triggers: Vec<Trigger> = chosen.into_iter().flatten().collect();
        triggers.extend(self.on_call.iter().map(|name| Trigger::call(name)));
        triggers.extend(self.on_return.iter().map(|(name, results)| Trigger::returning(name, results.clone())));
        if triggers.is_empty() {
            triggers.push(if is_series { Trigger::start() } else { Trigger::crash() });
        }
        triggers
    }
}

fn period(text: &str) -> Result<Duration, String> {
    Some(units::duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "the time must not be zero".to_owned())
}

fn statuses(text: &str) -> Result<RangeInclusive<u8>, &'static str> {
    match text {
        "any" => Ok(0..=255),
        "nonzero" => Ok(1..=255),
        _ => text.parse().map(|status| status..=status).map_err(|_| "expected 0 to 255, `any` or `nonzero`"),
    }
}

fn load(text: &str) -> Result<(f64, Duration), String> {
    const FORM: &str = "expected a level and a time, such as 80%:10s";
    let (level, time) = text.split_once(':').ok_or(FORM)?;
    let percent = level.strip_suffix('%').unwrap_or(level).parse::<f64>().ok().filter(|it| it.is_finite() && *it > 0.0);
    Ok((percent.ok_or(FORM)? / 100.0, units::duration(time)?))
}

fn growth(text: &str) -> Result<(u64, Duration), String> {
    match text.split_once(':') {
        Some((size, time)) => Ok((units::size(size)?, period(time)?)),
        None => Ok((units::size(text)?, LEAK_PERIOD)),
    }
}

fn result(text: &str) -> Result<(String, RangeInclusive<i64>), &'static str> {
    const FORM: &str = "expected a procedure and a number or `error`, such as open=-1";
    let (name, value) = text.rsplit_once('=').ok_or(FORM)?;
    let number = match value.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok().map(u64::cast_signed),
        None => value.parse().ok(),
    };
    Ok((name.to_owned(), if value == "error" { -4095..=-1 } else { number.map(|it| it..=it).ok_or(FORM)? }))
}

pub fn series(text: &str) -> Result<(u32, Duration), String> {
    const FORM: &str = "expected a number and a time, such as 3:10s";
    let (count, gap) = text.split_once(':').ok_or(FORM)?;
    Ok((count.parse().ok().filter(|&count| count != 0).ok_or(FORM)?, units::duration(gap)?))
}
