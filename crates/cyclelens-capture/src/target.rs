//! What kernels are compiled for.

use cyclelens_tpu::{CHIPS, Chip};

const GPUS: [&str; 5] = ["sm_80", "sm_90", "sm_100", "gfx942", "gfx950"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Tpu(&'static Chip),
    Gpu(&'static str),
}

/// One target for Pallas kernels and one for Triton's. A kind that has none is not compiled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Targets {
    pub tpu: Option<&'static Chip>,
    pub gpu: Option<&'static str>,
}

impl Target {
    pub fn all() -> impl Iterator<Item = Target> + Clone {
        CHIPS.iter().map(Target::Tpu).chain(GPUS.map(Target::Gpu))
    }

    /// The error lists the targets that exist.
    pub fn named(name: &str) -> Result<Target, String> {
        Target::all().find(|target| target.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let names: Vec<&str> = Target::all().map(Target::name).collect();
            format!("unknown target `{name}`; choose one of {}", names.join(", "))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Target::Tpu(chip) => chip.name,
            Target::Gpu(name) => name,
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Target::Gpu(_))
    }

    pub fn chip(self) -> Option<&'static Chip> {
        if let Target::Tpu(chip) = self { Some(chip) } else { None }
    }

    /// `preferred` if it is of that kind, and otherwise that kind's default.
    pub fn for_kind(preferred: Option<Target>, is_gpu: bool) -> Target {
        let default = if is_gpu { Target::Gpu(GPUS[1]) } else { Target::Tpu(Chip::DEFAULT) };
        preferred.filter(|target| target.is_gpu() == is_gpu).unwrap_or(default)
    }
}

impl Targets {
    /// A target that is `asked` for is the only one. The setting leaves the other kind its default.
    pub fn choose(asked: Option<Target>, setting: Option<Target>) -> Targets {
        let of_kind = |is_gpu| match asked {
            Some(target) => Some(target).filter(|target| target.is_gpu() == is_gpu),
            None => Some(Target::for_kind(setting, is_gpu)),
        };
        Targets { tpu: of_kind(false).and_then(Target::chip), gpu: of_kind(true).map(Target::name) }
    }
}
