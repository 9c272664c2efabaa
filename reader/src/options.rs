//! What a caller may ask of the reader.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use regraft_ir::Address;

#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// Where to look for separate debug files, before `/usr/lib/debug`.
    pub debug_dirs: Vec<PathBuf>,
    pub focus: Option<Focus>,
}

/// The only procedures that will be lifted. All others may come with [`Obstacle::OutOfFocus`](regraft_ir::Obstacle).
#[derive(Clone)]
pub struct Focus {
    /// Tests a name, a symbol or an alias.
    pub names: Arc<dyn Fn(&str) -> bool + Send + Sync>,
    pub addresses: Vec<Address>,
}

impl Focus {
    pub(crate) fn has_name(&self, name: &str) -> bool {
        (self.names)(name)
    }
}

impl fmt::Debug for Focus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Focus").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
