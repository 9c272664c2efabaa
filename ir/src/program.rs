//! The top of the hierarchy: the components that share an address space.
//!
//! A process has dozens of libraries, and a tool often needs only one. So each is read when it is first asked for.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

/// Reads a component, or says why it cannot.
pub type Read<C, E> = Box<dyn FnOnce() -> Result<C, E>>;

struct Member<C, E> {
    path: PathBuf,
    read: Cell<Option<Read<C, E>>>,
    component: OnceCell<Result<C, E>>,
}

/// Components in the order in which the loader looks up a name, so the main one is first. `C` is a
/// [`Component`](crate::Component) with whatever its user keeps beside it.
pub struct Program<C, E> {
    members: Vec<Member<C, E>>,
}

impl<C, E> Program<C, E> {
    pub fn new(components: impl IntoIterator<Item = (PathBuf, Read<C, E>)>) -> Self {
        let member = |(path, read)| Member { path, read: Cell::new(Some(read)), component: OnceCell::new() };
        Self { members: components.into_iter().map(member).collect() }
    }

    /// The file of each component, whether or not it has been read.
    pub fn paths(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.members.iter().map(|member| &*member.path)
    }

    pub fn is_read(&self, index: usize) -> bool {
        self.members[index].component.get().is_some()
    }

    /// Reads the component if need be. One that fails is not tried again.
    pub fn component(&self, index: usize) -> Result<&C, &E> {
        let member = &self.members[index];
        member.component.get_or_init(|| member.read.take().expect("a component is read once")()).as_ref()
    }

    /// The components that have been read.
    pub fn into_read(self) -> impl Iterator<Item = C> {
        self.members.into_iter().filter_map(|member| member.component.into_inner()?.ok())
    }
}
