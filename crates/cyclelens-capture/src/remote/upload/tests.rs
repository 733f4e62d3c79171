use tempfile::TempDir;

use super::*;

/// Writes each file in a scratch folder. The workspace is the folder `project` there.
fn project(files: &[(&str, &str)]) -> (TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let root = scratch.path().canonicalize().unwrap().join("project");
    for (name, text) in files {
        let path = root.with_file_name(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    (scratch, root)
}

fn sent(root: &Path, uploads: &[&str], command: &str) -> Vec<String> {
    let uploads = uploads.iter().map(ToString::to_string).collect();
    let words = Vec::from_iter(command.split(' ').map(str::to_owned));
    let runner = Runner { uploads, ..Runner::default() };
    gather(&runner, &Command::of_words(&words).unwrap(), root).unwrap().into_keys().collect()
}

#[test]
fn what_git_ignores_is_sent_only_if_the_user_names_it() {
    let (_scratch, root) = project(&[
        ("project/.gitignore", "secrets.py\nprivate/\n*.npy\nlocal_*.py\n!local_ok.py"),
        ("project/k.py", ""),
        ("project/secrets.py", ""),
        ("project/local_ok.py", ""),
        ("project/local_test.py", ""),
        ("project/private/keys.py", ""),
        ("project/data/x.npy", ""),
        ("project/ops/.gitignore", "token.py"),
        ("project/ops/token.py", ""),
    ]);
    assert_eq!(sent(&root, &[], "k.py"), ["k.py", "local_ok.py"]);
    assert_eq!(
        sent(&root, &["./secrets.py", "data"], "-m private.keys local_test.py::test_a"),
        ["data/x.npy", "k.py", "local_ok.py", "local_test.py", "private/keys.py", "secrets.py"]
    );
}

#[test]
fn the_rules_of_the_repository_around_the_workspace_count() {
    let (_scratch, root) = project(&[
        (".git/info/exclude", "mine.py"),
        (".gitignore", "/project/secrets.py"),
        ("project/k.py", ""),
        ("project/mine.py", ""),
        ("project/secrets.py", ""),
    ]);
    assert_eq!(sent(&root, &[], "k.py"), ["k.py"]);
}

#[test]
fn rules_from_above_the_repository_do_not_count() {
    let (_scratch, root) =
        project(&[(".gitignore", "*"), ("project/.git/HEAD", ""), ("project/k.py", "")]);
    assert_eq!(sent(&root, &[], "k.py"), ["k.py"]);
}

#[cfg(unix)]
#[test]
fn a_link_is_followed_unless_it_leads_up_or_to_what_git_ignores() {
    let (_scratch, root) = project(&[
        ("project/.gitignore", "private/"),
        ("project/private/keys.py", ""),
        ("library/.git/HEAD", ""),
        ("library/.gitignore", "/ops/token.py"),
        ("library/ops/add.py", ""),
        ("library/ops/token.py", ""),
        ("library/one.py", "x = 1"),
        ("neighbour/other.py", ""),
    ]);
    for (link, target) in [
        ("one.py", "../library/one.py"),
        ("ops", "../library/ops"),
        ("keys.py", "private/keys.py"),
        ("up", ".."),
        ("here", "."),
        ("broken.py", "nowhere.py"),
    ] {
        std::os::unix::fs::symlink(target, root.join(link)).unwrap();
    }
    assert_eq!(sent(&root, &[], "k.py"), ["one.py", "ops/add.py"]);
}

#[test]
fn the_list_of_many_files_is_short() {
    let runner = Runner { words: vec!["ssh".to_owned(), "tpu".to_owned()], ..Runner::default() };
    let files = Files::from_iter((100..400).map(|number| (format!("{number}.py"), Vec::new())));
    assert_eq!(
        summary(&runner, &files),
        "uploading 300 files through `ssh tpu`: 100.py, 101.py, 102.py, 103.py, 104.py and 295 more \
         (`CYCLELENS_LOG=info` lists all)"
    );
}
