//! The top of the hierarchy.

use crate::Component;

/// The components that share an address space. The main one is first.
#[derive(Default)]
pub struct Program {
    pub components: Vec<Component>,
}

/// The programs of one machine.
#[derive(Default)]
pub struct System {
    pub programs: Vec<Program>,
}

impl System {
    pub fn components(&self) -> impl Iterator<Item = &Component> {
        self.programs.iter().flat_map(|program| &program.components)
    }
}

impl From<Component> for Program {
    /// A file on its own, without the libraries that it would load.
    fn from(component: Component) -> Self {
        Self { components: vec![component] }
    }
}
