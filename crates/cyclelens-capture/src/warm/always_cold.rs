//! Stands for `program` on the systems that have no warm workers.

use std::path::Path;

use crate::driver::folder::{DriverFolder, Events};
use crate::driver::request::Placed;
use crate::process::Ended;
use crate::{Error, Observer};

#[derive(Default)]
pub struct WarmWorkers {}

pub(crate) enum Program {}

impl WarmWorkers {
    pub fn end(&self) {}

    pub(crate) fn program(&self, _python: &Path, _request: &Placed) -> Option<Program> {
        None
    }
}

impl Program {
    pub(crate) fn run(
        &mut self,
        _observer: &dyn Observer,
        _listen: impl FnMut(&DriverFolder, &mut Events, Option<&str>) -> Result<bool, Error>,
    ) -> Result<Option<(Ended, bool)>, Error> {
        match *self {}
    }

    pub(crate) fn look_for_plan(&mut self, _folder: &DriverFolder) {}
}
