//! A scratch project in which to run the binary.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use tempfile::TempDir;

use super::Json;

pub(crate) struct Workspace {
    pub(crate) root: PathBuf,
    /// It holds the root, and is removed with the workspace.
    _scratch: TempDir,
}

/// What a finished command printed.
pub(crate) struct Output {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Workspace {
    pub(crate) fn new() -> Workspace {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap().join("project");
        let workspace = Workspace { root, _scratch: scratch };
        workspace.write("cyclelens.toml", "");
        workspace
    }

    /// Has these of `fixtures/captures`, oldest first, and the sources that they were made from.
    pub(crate) fn with_captures(names: &[&str]) -> Workspace {
        let workspace = Workspace::new();
        for name in names {
            workspace.add_capture(name);
        }
        workspace
    }

    /// Has the profiles of `fixtures/assembled` and their sources.
    pub(crate) fn with_assembled_profiles() -> Workspace {
        let workspace = Workspace::new();
        workspace.copy(&fixture("assembled"), "");
        workspace
    }

    /// Does what an estimate would have done: the sources are written, then the capture appears
    /// all at once, as the newest. A name such as `predicted/fast-v6e` is of `fixtures/predicted`.
    pub(crate) fn add_capture(&self, name: &str) {
        let (kind, name) = name.split_once('/').unwrap_or(("captures", name));
        let capture = fixture(kind).join(name);
        for (path, copy) in read_json(&capture.join("manifest.json"))["sources"].entries() {
            // The others are files of installed packages.
            if Path::new(path).is_relative() {
                self.write(path, read(&capture.join(copy.text())));
            }
        }
        let store = self.path(".cyclelens/captures");
        fs::create_dir_all(&store).unwrap();
        let number = fs::read_dir(&store).unwrap().count();
        let draft = self.copy(&capture, ".cyclelens/draft");
        let created = |folder: &Path| {
            let manifest: Value =
                serde_json::from_slice(&fs::read(folder.join("manifest.json")).ok()?).ok()?;
            manifest["created"].as_str()?.parse::<jiff::Timestamp>().ok()
        };
        let stored = fs::read_dir(&store).unwrap().filter_map(|it| created(&it.unwrap().path()));
        if let Some(newest) = stored.max().filter(|newest| Some(*newest) >= created(&draft)) {
            let mut manifest = read_json(&draft.join("manifest.json"));
            manifest["created"] = (newest + Duration::from_secs(1)).to_string().into();
            fs::write(draft.join("manifest.json"), manifest.to_string()).unwrap();
        }
        fs::rename(draft, store.join(format!("{number}-{name}"))).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Copies a folder to `name`. The files get one fixed date, since a profile's report shows it.
    pub(crate) fn copy(&self, folder: &Path, name: &str) -> PathBuf {
        for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
            let copy = Path::new(name).join(entry.file_name());
            if entry.path().is_dir() {
                self.copy(&entry.path(), copy.to_str().unwrap());
            } else {
                let path = self.write(copy.to_str().unwrap(), fs::read(entry.path()).unwrap());
                let date = UNIX_EPOCH + Duration::from_secs(1_700_000_000);
                fs::File::open(path).unwrap().set_modified(date).unwrap();
            }
        }
        self.path(name)
    }

    /// The binary, in the root, with none of the user's settings and with no Python to be found.
    pub(crate) fn command(&self) -> Command {
        let built = env!("CARGO_BIN_EXE_cyclelens");
        let mut command =
            Command::new(std::env::var_os("CYCLELENS_TEST_BINARY").unwrap_or(built.into()));
        command.current_dir(&self.root).env_clear().env("PATH", "");
        command.env("HOME", self.root.with_file_name("home")).env("TPU_SKIP_MDS_QUERY", "1");
        command
    }

    /// Runs the binary, which may end with any status.
    #[track_caller]
    pub(crate) fn try_run(&self, args: &[&str]) -> Output {
        Output::of(self.command().args(args))
    }

    /// Runs the binary, which must succeed.
    #[track_caller]
    pub(crate) fn run(&self, args: &[&str]) -> Output {
        self.try_run(args).with_status(0)
    }

    /// The message of a command that has nothing to report.
    #[track_caller]
    pub(crate) fn refuse(&self, args: &[&str]) -> String {
        let output = self.try_run(args).with_status(2);
        assert_eq!(output.stdout, "");
        output.stderr
    }

    /// The JSON report that `report` writes with these arguments.
    #[track_caller]
    pub(crate) fn report(&self, args: &[&str]) -> Value {
        self.run(&[&["report", "--format", "json"], args].concat()).report()
    }
}

impl Output {
    #[track_caller]
    pub(crate) fn of(command: &mut Command) -> Output {
        let output = command.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(!stderr.contains("panicked"), "{stderr}");
        let Some(status) = output.status.code() else { panic!("{}: {stderr}", output.status) };
        Output { status, stdout: String::from_utf8(output.stdout).unwrap(), stderr }
    }

    #[track_caller]
    pub(crate) fn with_status(self, status: i32) -> Output {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }

    /// A JSON report. Every kernel that a test sees must conserve its cycles.
    #[track_caller]
    pub(crate) fn report(&self) -> Value {
        let report = self.json();
        for kernel in report["kernels"].items().iter().chain([&report["overview"]]) {
            let figure = if kernel["quantity"] == "cycles" { "cycles" } else { "cost" };
            let Some(total) = kernel[figure].as_u64() else { continue };
            let lines = kernel["lines"].items();
            let on_lines: u64 = lines.iter().map(|line| line[figure].whole()).sum();
            assert_eq!(on_lines + kernel[format!("unattributed_{figure}")].whole(), total);
            let places: BTreeSet<_> =
                lines.iter().map(|line| (line["file"].text(), line["line"].whole())).collect();
            assert_eq!(places.len(), lines.len(), "a line is listed twice");
        }
        report
    }
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

pub(crate) fn fixture(name: &str) -> PathBuf {
    repository().join("fixtures").join(name)
}

#[track_caller]
pub(crate) fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[track_caller]
pub(crate) fn read_json(path: &Path) -> Value {
    serde_json::from_str(&read(path)).unwrap()
}
