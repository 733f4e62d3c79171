//! What `--write-baseline` writes, and when it does not.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{edit_json, failed_check};
use crate::support::{
    Json, Workspace, assert_has, assert_lacks, line_of, read, read_json, text_of,
};

const WRITE: [&str; 4] = ["check", "@0", "--write-baseline", "base.json"];

#[test]
fn the_kernels_of_other_targets_stay() {
    let workspace = Workspace::with_captures(&["spill-sm_80"]);
    workspace.run(&WRITE);
    workspace.add_capture("slow-v6e");
    assert_has(workspace.run(&WRITE).stderr, "kernels for sm_80 stay");
    workspace.add_capture("fast-v6e");
    workspace.run(&WRITE);

    let kernels = &read_json(&workspace.path("base.json"))["kernels"];
    assert_eq!(kernels.with("target", "sm_80")["name"], "hoard");
    let fast = workspace.report(&[])["kernels"].only()["cycles"].clone();
    assert_eq!(kernels.with("target", "v6e")["cycles"], fast);
    workspace.run(&["check", "@2", "--baseline", "base.json", "--target", "sm_80"]);
}

#[test]
fn nothing_is_written_of_a_run_that_is_not_whole() {
    let refusal = |capture: &str, fields: Value, flags: &[&str], status: i32| {
        let workspace = Workspace::with_captures(&["fast-v6e"]);
        workspace.run(&WRITE);
        let good = read(&workspace.path("base.json"));
        workspace.add_capture(capture);
        edit_json(&workspace, &format!(".cyclelens/captures/1-{capture}/manifest.json"), |it| {
            fields.entries().for_each(|(field, value)| it[field] = value.clone());
        });
        let output = workspace.try_run(&[&WRITE, flags].concat()).with_status(status);
        assert_eq!(read(&workspace.path("base.json")), good);
        output.stderr
    };
    assert_has(refusal("broken-v6e", json!({}), &[], 1), "does not compile");
    let cut_short = || json!({ "is_complete": false });
    assert_has(refusal("slow-v6e", cut_short(), &[], 1), "the program ended early");
    let accepted = ["--accept", "ended-early"];
    assert_has(refusal("shapes-v6e", cut_short(), &accepted, 2), "lacks `kernel`");
    let for_one = json!({ "is_complete": false, "kernel": "kernel" });
    assert_has(refusal("shapes-v6e", for_one, &[], 2), "lacks `kernel`");

    let workspace = Workspace::with_captures(&["broken-v6e"]);
    workspace.try_run(&WRITE).with_status(1);
    assert!(!workspace.path("base.json").exists());
}

#[test]
fn a_kernel_that_cannot_be_read_fails_a_check_and_makes_no_baseline() {
    let workspace = Workspace::with_captures(&["shapes-v6e"]);
    fs::remove_dir_all(workspace.path(".cyclelens/captures/0-shapes-v6e/kernels/1")).unwrap();
    assert_has(failed_check(&workspace, "@0 --max-time 1s"), "cannot be read");
    workspace.try_run(&WRITE).with_status(1);
    assert!(!workspace.path("base.json").exists());
}

#[test]
fn only_a_baseline_is_replaced_and_it_keeps_its_link_and_its_mode() {
    let workspace = Workspace::with_captures(&["fast-v6e"]);
    let source = read(&workspace.path("k.py"));
    assert_has(workspace.refuse(&["check", "@0", "--write-baseline", "k.py"]), "is no baseline");
    assert_eq!(read(&workspace.path("k.py")), source);

    let real = workspace.write("ci/real.json", "");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, workspace.path("base.json")).unwrap();
    workspace.run(&WRITE);
    assert_eq!(read_json(&real)["kernels"].only()["name"], "kernel");
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(workspace.path("ci")).unwrap().count(), 1);
}

#[test]
fn a_baseline_holds_no_absolute_path() {
    for capture in ["format-1", "findings-v5e", "programs-v6e", "matmul-sm_90", "attention-gfx942"]
    {
        let workspace = Workspace::with_captures(&[capture]);
        edit_json(&workspace, &format!(".cyclelens/captures/0-{capture}/manifest.json"), |it| {
            it["warnings"] = json!(["/usr/bin/python3 raised KeyError: 'secret'"]);
        });
        workspace.run(&WRITE);
        let text = read(&workspace.path("base.json"));
        for part in ["\"/", text_of(&workspace.root), "/usr/", "secret"] {
            assert_lacks(&text, part);
        }
        workspace.run(&["check", "@0", "--baseline", "base.json", "--accept", "lower-bound"]);
    }
}

/// The kernel's file is moved out of the project, by editing the reports of real captures.
#[test]
fn a_kernel_outside_the_project_is_found_again_in_another_checkout() {
    for (file, expected) in [
        ("../shared/k.py", "../shared/k.py"),
        ("../../elsewhere/k.py", "<outside>/k.py"),
        (".venv/lib/python3.12/site-packages/ops/k.py", "site-packages/ops/k.py"),
    ] {
        let checkout = |capture: &str| {
            let workspace = Workspace::with_captures(&[capture]);
            workspace.write("../.git/HEAD", "");
            let own = workspace.path("k.py");
            let moved = match file.strip_prefix("../../") {
                Some(rest) => format!("/opt/{capture}/{rest}"),
                None => {
                    text_of(&workspace.write(file, read(&own)).canonicalize().unwrap()).to_owned()
                }
            };
            let mut report = workspace.report(&[]);
            report["kernels"][0]["id"] = json!(format!("{moved}::kernel"));
            if let Some((_, installed)) = moved.split_once("site-packages/") {
                report["kernels"][0]["id"] = json!(format!("{installed}::kernel"));
            }
            workspace.write("run.json", report.to_string().replace(text_of(&own), &moved));
            let planted = read(&own).contains("jnp.sin").then(|| line_of(&own, "jnp.sin"));
            fs::remove_file(own).unwrap();
            (workspace, planted)
        };
        let ((first, _), (second, planted)) = (checkout("fast-v6e"), checkout("slow-v6e"));
        first.run(&["check", "run.json", "--write-baseline", "base.json"]);
        let text = read(&first.path("base.json"));
        assert_lacks(&text, "\"/");
        assert_has(&text, format!("\"file\": \"{expected}\""));

        second.write("base.json", text);
        let failure = failed_check(&second, "run.json --baseline base.json");
        assert_has(failure, format!("k.py:{}: This line is new", planted.unwrap()));
    }
}
