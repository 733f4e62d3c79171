//! Every setting, defined once.
//!
//! The project's file comes first, then the editor's settings. A bad value is reported and leaves
//! the setting as it was.

mod kinds;
mod layers;

use std::collections::BTreeMap;

use cyclelens_model::{Measure, Thresholds};
use serde_json::Value;

pub use self::kinds::{Fraction, Kind, Target};
pub use self::layers::PROJECT_FILES;

/// Who may set a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Project,
    /// It makes cyclelens run something unasked, so no file in the workspace can set it.
    User,
    /// An editor's plugin sets it, not a person.
    Plugin,
}

pub struct Description {
    pub key: &'static str,
    pub scope: Scope,
    pub doc: String,
    /// A JSON schema, with the default.
    pub schema: Value,
}

macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $scope:ident $key:literal => $field:ident: $kind:ty = $default:expr,)+) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $field: $kind,)+
        }

        impl Default for Settings {
            fn default() -> Settings {
                Settings { $($field: $default,)+ }
            }
        }

        impl Settings {
            pub fn describe() -> Vec<Description> {
                let defaults = Settings::default();
                vec![$(Description {
                    key: $key,
                    scope: Scope::$scope,
                    doc: concat!($($doc),+).trim().to_owned(),
                    schema: defaults.$field.schema_with_default(),
                },)+]
            }

            fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
                match key {
                    $($key => self.$field = Kind::parse(value)?,)+
                    _ => return Err("no such setting".to_owned()),
                }
                Ok(())
            }
        }
    };
}

settings! {
    /// The Python that runs your program: a path, an environment's folder, or a command. Without it:
    /// the active environment, then `.venv`, then `PATH`.
    Project "python" => python: Option<String> = None,
    /// The interpreter that is chosen in the editor, used where `python` is not set. A plugin sets it.
    Plugin "editorPython" => editor_python: Option<String> = None,
    /// The chip to estimate for.
    Project "target" => target: Target = Target::default(),
    /// For a kernel in a library file, the program that launches it: the file's path in the
    /// workspace, and a script or `-m module`, with its arguments.
    Project "scripts" => scripts: BTreeMap<String, Vec<String>> = BTreeMap::new(),
    /// Estimate again whenever a file of an estimated kernel is saved. This runs your program.
    User "estimateOnSave" => estimate_on_save: bool = false,
    /// What hints show: cycles, time, the share of the kernel, or cycles per iteration of the loop
    /// around the line.
    Project "hints.unit" => hint_unit: Measure = Measure::Cycles,
    /// Lines that cost less than this share of their kernel get no hint.
    Project "hints.floor" => hint_floor: Fraction = Fraction(0.01),
    /// `stall` is reported on a line whose waits for results reach this share of the kernel.
    Project "thresholds.stall" => stall: Fraction = Fraction(Thresholds::DEFAULT.stall),
    /// `dma-wait` is reported when waits for transfers, the first and last aside, reach this share.
    Project "thresholds.dmaWait" => dma_wait: Fraction = Fraction(Thresholds::DEFAULT.dma_wait),
    /// `spill` is reported when spills are the limit in this share of the cycles.
    Project "thresholds.spill" => spill: Fraction = Fraction(Thresholds::DEFAULT.spill),
    /// `mxu-idle` is reported when a kernel with matmuls uses the MXU less than this.
    Project "thresholds.mxuIdle" => mxu_idle: Fraction = Fraction(Thresholds::DEFAULT.mxu_idle),
    /// On a GPU, `stall` is reported on a line that causes stalls in this share of the samples.
    Project "thresholds.gpuStall" => gpu_stall: Fraction = Fraction(Thresholds::DEFAULT.gpu_stall),
    /// Where the files of a profile from another machine are: a path or its start there, and the
    /// same here.
    Project "sourceMap" => source_map: BTreeMap<String, String> = BTreeMap::new(),
    /// How many captures to keep, besides pinned ones.
    Project "captures.keep" => keep: usize = 20,
    /// Look for new captures every two seconds, for network mounts that report no changes.
    Project "captures.poll" => poll: bool = false,
}

impl Settings {
    pub fn thresholds(&self) -> Thresholds {
        Thresholds {
            stall: self.stall.0,
            dma_wait: self.dma_wait.0,
            spill: self.spill.0,
            mxu_idle: self.mxu_idle.0,
            gpu_stall: self.gpu_stall.0,
        }
    }
}
