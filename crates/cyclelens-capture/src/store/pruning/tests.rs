use tempfile::TempDir;

use super::*;
use crate::{Command, Draft, Failure, KernelRecord, Program, ProgramRecord, Recording};

/// A store of assembled captures, each made a second after the one before.
struct Shelf {
    store: Store,
    made: Vec<PathBuf>,
    _root: TempDir,
}

impl Shelf {
    fn new() -> Shelf {
        let root = tempfile::tempdir().unwrap();
        Shelf { store: Store::of(root.path()), made: Vec::new(), _root: root }
    }

    fn draft(&self, fill: impl FnOnce(&mut Manifest)) -> Draft {
        let mut manifest = Manifest::new(Command::of(Program::Script("k.py".to_owned())));
        manifest.created += SignedDuration::from_secs(self.made.len() as i64);
        fill(&mut manifest);
        Draft::new(&self.store, manifest).unwrap()
    }

    fn add(&mut self, fill: impl FnOnce(&mut Manifest)) -> PathBuf {
        let folder = self.draft(fill).publish().unwrap().folder;
        self.made.push(folder.clone());
        folder
    }

    /// A name that starts with `!` is of a kernel that does not compile.
    fn estimate(&mut self, target: &str, kernels: &[&str]) -> PathBuf {
        let record = |name: &&str| KernelRecord {
            name: name.trim_start_matches('!').to_owned(),
            error: name
                .starts_with('!')
                .then(|| Failure { message: String::new(), stack: Vec::new() }),
            ..KernelRecord::default()
        };
        self.add(|manifest| {
            manifest.target = target.to_owned();
            manifest.kernels = kernels.iter().map(record).collect();
        })
    }

    fn record(&mut self) -> PathBuf {
        self.add(|manifest| manifest.recording = Some(Recording::default()))
    }

    /// Prunes, and returns which of the captures are left, counting from the first that was made.
    fn left(&self, keep: usize, needed: &[PathBuf]) -> Vec<usize> {
        self.store.prune(keep, needed);
        (0..self.made.len()).filter(|&index| self.made[index].exists()).collect()
    }
}

#[test]
fn a_recording_stays_and_takes_no_estimates_place() {
    let mut shelf = Shelf::new();
    shelf.record();
    (0..20).for_each(|_| _ = shelf.estimate("v6e", &["a"]));
    (0..2).for_each(|_| _ = shelf.record());
    assert_eq!(shelf.left(2, &[]), [0, 19, 20, 21, 22]);
}

#[test]
fn a_partial_capture_never_takes_the_place_of_the_last_whole_one() {
    let mut shelf = Shelf::new();
    (0..2).for_each(|_| _ = shelf.estimate("v6e", &["a"]));
    let fill = |manifest: &mut Manifest| {
        (manifest.target, manifest.is_partial) = ("v6e".to_owned(), true);
        manifest.kernels.push(KernelRecord { name: "a".to_owned(), ..KernelRecord::default() });
    };
    (0..3).for_each(|_| _ = shelf.add(fill));
    assert_eq!(shelf.left(1, &[]), [1, 4]);
    shelf.estimate("v6e", &["a"]);
    assert_eq!(shelf.left(1, &[]), [5]);
}

#[test]
fn the_newest_of_each_kernel_program_and_target_stays() {
    let mut shelf = Shelf::new();
    shelf.estimate("v6e", &["b"]);
    shelf.estimate("v6e", &["a", "b"]);
    shelf.estimate("v5e", &["a"]);
    shelf.add(|manifest| manifest.programs.push(ProgramRecord::default()));
    (0..3).for_each(|_| _ = shelf.estimate("v6e", &["a"]));
    assert_eq!(shelf.left(1, &[]), [1, 2, 3, 6]);
}

#[test]
fn a_compile_error_replaces_an_older_error_but_no_figures() {
    let mut shelf = Shelf::new();
    shelf.estimate("v4", &["!a"]);
    shelf.estimate("v6e", &["a"]);
    shelf.estimate("v6e", &["!a"]);
    shelf.estimate("v6e", &["!a", "b"]);
    assert_eq!(shelf.left(1, &[]), [0, 1, 3]);
}

#[test]
fn pinned_needed_and_compared_captures_stay() {
    let mut shelf = Shelf::new();
    let all = Vec::from_iter((0..6).map(|_| shelf.estimate("v6e", &["a"])));
    shelf.store.set_pinned(&all[0], true).unwrap();
    shelf.store.note_baseline(&all[1]).unwrap();
    let chosen = serde_json::json!({ "in_use": [folder_name(&all[2])] });
    shelf.store.write_json(EDITOR_FILE, &chosen).unwrap();
    assert_eq!(shelf.left(1, &all[3..4]), [0, 1, 2, 3, 5]);
}

#[test]
fn a_capture_that_was_copied_in_is_as_old_as_its_manifest_says() {
    let mut shelf = Shelf::new();
    let all = Vec::from_iter((0..3).map(|_| shelf.estimate("v6e", &["a"])));
    shelf.made[0] = all[0].with_file_name("from-tpu");
    fs::rename(&all[0], &shelf.made[0]).unwrap();
    assert_eq!(shelf.store.find("@0").as_ref(), Some(&all[2]));
    assert_eq!(shelf.store.find("@2").as_ref(), Some(&shelf.made[0]));
    assert_eq!(shelf.left(2, &[]), [1, 2]);
}

#[test]
fn each_recording_that_is_set_aside_outlasts_its_draft() {
    let shelf = Shelf::new();
    let [first, second] = [1, 2].map(|second| {
        let mut draft = shelf.draft(|it| it.created = Timestamp::from_second(second).unwrap());
        draft.set_aside().unwrap();
        draft.capture.folder.clone()
    });
    assert!(first != second && Capture::is_at(&first) && Capture::is_at(&second));
}

#[test]
fn only_old_recordings_that_take_much_room_are_pointed_out() {
    let mut shelf = Shelf::new();
    let [small, large] = [shelf.record(), shelf.record()];
    shelf.estimate("v6e", &["a"]);
    assert_eq!(shelf.store.bulky_recordings(1), []);
    // The file is sparse.
    fs::File::create(large.join("trace")).unwrap().set_len(MUCH_ROOM.0).unwrap();
    let named =
        |keep| Vec::from_iter(shelf.store.bulky_recordings(keep).into_iter().map(|it| it.0));
    assert_eq!(named(1), [large.clone(), small]);
    assert!(named(2).is_empty());
    shelf.store.set_pinned(&large, true).unwrap();
    assert!(named(1).is_empty());
}

#[test]
fn a_scripts_estimate_stays_however_often_another_script_estimates_its_kernel() {
    let mut shelf = Shelf::new();
    shelf.add(|manifest| {
        manifest.command = Command::of(Program::Script("first.py".to_owned()));
        manifest.target = "v6e".to_owned();
        manifest.kernels.push(KernelRecord { name: "a".to_owned(), ..KernelRecord::default() });
    });
    (0..4).for_each(|_| _ = shelf.estimate("v6e", &["a"]));
    assert_eq!(shelf.left(2, &[]), [0, 3, 4]);
}
