//! Whether the TPU compiler exists for a computer.

use std::env::consts::{ARCH, OS};

use serde::Deserialize;

use crate::Error;

/// A computer's operating system and processor, as Rust or Python names them.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
pub(crate) struct Platform {
    pub(crate) os: String,
    pub(crate) arch: String,
}

impl Platform {
    pub(crate) fn here() -> Platform {
        Platform { os: OS.to_owned(), arch: ARCH.to_owned() }
    }

    pub(crate) fn check_for_libtpu(&self) -> Result<(), Error> {
        let Platform { os, arch } = self.clone();
        if os == "linux" && arch == "x86_64" { Ok(()) } else { Err(Error::Platform { os, arch }) }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_platform_without_libtpu_is_told_what_to_do() {
        let mac = super::Platform { os: "macos".to_owned(), arch: "aarch64".to_owned() };
        let message = mac.check_for_libtpu().unwrap_err().to_string();
        assert!(message.contains("macos on aarch64") && message.contains("on such a machine"));
    }
}
