//! The values of a tool's own flags, which both its change and its report can read.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result, bail};

/// The flags that were given, by name.
#[derive(Clone, Debug, Default)]
pub struct Options(pub Vec<(String, String)>);

impl Options {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    pub fn get<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        let Some((_, text)) = self.0.iter().find(|(given, _)| given == name) else {
            bail!(Usage, "--{name} is required")
        };
        text.parse().map_err(|error| Error::new(ErrorKind::Usage, format!("--{name} {text}: {error}")))
    }
}
