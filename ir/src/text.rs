//! The readable form of the IR.
