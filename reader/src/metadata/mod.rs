//! TODO

pub(crate) mod dwarf;
pub(crate) mod eh_frame;
pub(crate) mod frames;
pub(crate) mod pdata;
pub(crate) mod pdb;
pub(crate) mod source_table;
