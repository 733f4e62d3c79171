//! The driver's Python files, which the binary carries.

use std::fs;

use rust_embed::Embed;
use serde::Serialize;

use crate::error::io;
use crate::{Error, Scratch};

#[derive(Embed)]
#[folder = "python"]
#[include = "start.py"]
#[include = "workers/*.py"]
#[include = "cyclelens_driver/**/*.py"]
struct Embedded;

#[derive(Serialize)]
pub(crate) struct DriverFile {
    /// Its path from the crate's `python` folder.
    pub(crate) name: String,
    text: String,
}

pub(crate) fn all() -> impl Iterator<Item = DriverFile> {
    Embedded::iter().filter_map(|name| {
        let text = String::from_utf8_lossy(&Embedded::get(&name)?.data).into_owned();
        Some(DriverFile { name: name.into_owned(), text })
    })
}

/// Writes the driver into a private folder.
pub(crate) fn unpack() -> Result<Scratch, Error> {
    let scratch = Scratch::temporary()?;
    for file in all() {
        let path = scratch.path().join(file.name);
        fs::create_dir_all(path.parent().unwrap_or(scratch.path()))
            .and_then(|()| fs::write(&path, file.text))
            .map_err(io("write", &path))?;
    }
    Ok(scratch)
}

/// Whether [`unpack`] makes an entry of this name in the folder itself.
#[cfg(target_os = "linux")]
pub(crate) fn has(entry: &std::ffi::OsStr) -> bool {
    Embedded::iter().any(|name| std::path::Path::new(&*name).starts_with(entry))
}
