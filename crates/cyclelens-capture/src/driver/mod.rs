//! The Python driver: its files, what it is told, what it answers, and how it is started here.

pub(crate) mod event;
pub(crate) mod files;
pub(crate) mod folder;
pub(crate) mod local;
pub(crate) mod request;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod tpu;
