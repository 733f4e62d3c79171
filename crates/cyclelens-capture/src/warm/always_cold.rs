//! Stands for `program` on the systems that have no warm workers.

use std::path::Path;

use serde::Serialize;

use crate::driver::folder::{DriverFolder, Events};
use crate::running::{Lines, Running};

#[derive(Default)]
pub struct WarmWorkers {}

pub(crate) enum Program {}

impl WarmWorkers {
    pub fn end(&self) {}

    pub(crate) fn program(&self, _python: &Path, _request: &impl Serialize) -> Option<Program> {
        None
    }
}

impl Program {
    pub(crate) fn run<T>(
        &self,
        _is_cancelled: &dyn Fn() -> bool,
        _follow: impl FnOnce(Box<dyn Running + '_>, Lines, &DriverFolder, Events) -> T,
    ) -> Option<T> {
        match *self {}
    }

    pub(crate) fn look_for_plan(&self, _folder: &DriverFolder) {}
}
