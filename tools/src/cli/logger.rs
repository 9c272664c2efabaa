//! Shows what the library logs: its warnings and progress always, and its reasons if `REGRAFT_LOG` asks for them.

use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::console;

/// It holds the filter that `REGRAFT_LOG` describes.
struct Logger(env_logger::Logger);

/// A tool that has installed a logger of its own keeps that.
pub fn install() {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    let filter = env_logger::Env::new().filter_or("REGRAFT_LOG", "off");
    let logger = LOGGER.get_or_init(|| Logger(env_logger::Builder::from_env(filter).build()));
    if log::set_logger(logger).is_ok() {
        log::set_max_level(logger.0.filter().max(LevelFilter::Info));
    }
}

fn is_for_everyone(metadata: &Metadata<'_>) -> bool {
    metadata.level() <= Level::Info && metadata.target().starts_with("regraft")
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        is_for_everyone(metadata) || self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        let (level, text) = (record.level(), record.args());
        match is_for_everyone(record.metadata()) {
            true if level == Level::Info => console::note(&text.to_string()),
            true => console::warn(&text.to_string()),
            false if self.0.matches(record) => console::note(&format!("[{level} {}] {text}", record.target())),
            false => {}
        }
    }

    fn flush(&self) {}
}
