//! The values of a tool's own flags, which both its change and its report can read.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::error::{Error, ErrorKind, Result};

/// The flags that were given, by name.
#[derive(Clone, Debug, Default)]
pub struct Options(pub BTreeMap<String, String>);

impl Options {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn get<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<T> {
        let text = self.0.get(name).ok_or_else(|| Error::new(ErrorKind::Usage, format!("--{name} is required")))?;
        text.parse().map_err(|error| Error::new(ErrorKind::Usage, format!("--{name} {text}: {error}")))
    }
}
