//! Brings a manifest that an earlier release stored up to today's form, as its capture is opened.
//!
//! No other module knows an earlier form. Each step fills in only what was not recorded, so a
//! manifest of today passes unchanged. The stored file is never rewritten.

use serde_json::Value;

/// How the warning began that was the only record of a program's failure.
const FAILURES: [&str; 3] =
    ["The program stopped early", "The program ended abruptly", "The program was interrupted"];

/// `mlir_of` returns the Mosaic module of the kernel with a number. Whatever is damaged is left as
/// it is, for the reader of the manifest to report.
pub(super) fn migrate(manifest: &mut Value, mlir_of: impl Fn(usize) -> Option<String>) {
    state_failure(manifest);
    complete_capture_of_server(manifest);
    let kernels = manifest.get_mut("kernels").and_then(Value::as_array_mut);
    for kernel in kernels.into_iter().flatten() {
        count_matmul_instances(kernel, &mlir_of);
        state_p_state(kernel);
    }
}

/// A p-state among a program's `compiler_options` was once kept only with its kernels' parameters.
fn state_p_state(kernel: &mut Value) {
    let mut parameters = kernel["parameters"].as_array().into_iter().flatten();
    let given = parameters.find(|pair| pair[0] == "xla_tpu_dvfs_p_state").map(|it| it[1].clone());
    if let (Some(p_state), Some(fields)) = (given, kernel.as_object_mut()) {
        fields.entry("p_state").or_insert(p_state);
    }
}

fn state_failure(manifest: &mut Value) {
    let warnings = manifest["warnings"].as_array().into_iter().flatten();
    let has_failed = (warnings.filter_map(Value::as_str))
        .any(|warning| FAILURES.iter().any(|start| warning.starts_with(start)));
    if let Some(fields) = manifest.as_object_mut() {
        fields.entry("has_failed").or_insert(has_failed.into());
    }
}

/// A capture of a profiler server is always whole, and earlier releases did not say so.
fn complete_capture_of_server(manifest: &mut Value) {
    if manifest["command"]["server"].is_string() {
        manifest["is_complete"] = true.into();
    }
}

/// The first release did not record how often a matmul is unrolled. If its MLIR has as many
/// matmuls as its record, none is. Otherwise the counts are unknown, which is written as 0.
fn count_matmul_instances(kernel: &mut Value, mlir_of: impl Fn(usize) -> Option<String>) {
    let number = kernel["number"].as_u64().unwrap_or_default() as usize;
    let Some(matmuls) = kernel.get_mut("matmuls").and_then(Value::as_array_mut) else { return };
    let is_uncounted = |matmul: &Value| matmul.is_object() && matmul["copies"].is_null();
    if !matmuls.iter().any(is_uncounted) {
        return;
    }
    let in_code = mlir_of(number).map(|mlir| mlir.matches("tpu.matmul").count());
    let instances = u64::from(in_code == Some(matmuls.len()));
    for matmul in matmuls.iter_mut().filter(|matmul| is_uncounted(matmul)) {
        matmul["copies"] = instances.into();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::MatmulRecord;

    /// Only kernel 3 has MLIR, and there are two matmuls in it.
    fn migrated(mut manifest: Value) -> Value {
        migrate(&mut manifest, |number| (number == 3).then(|| "tpu.matmul\n".repeat(2)));
        manifest
    }

    #[test]
    fn a_failure_is_read_from_the_warnings() {
        for (warning, has_failed) in [
            ("The program stopped early: KeyError: 1.", true),
            ("The program ended abruptly (signal: 9).", true),
            ("The program was interrupted. What had been recorded by then is kept.", true),
            ("The program profiles itself several times. The last is shown.", false),
        ] {
            let manifest = migrated(json!({ "warnings": ["Another warning.", warning] }));
            assert_eq!(manifest["has_failed"], has_failed, "{warning}");
        }
    }

    #[test]
    fn a_matmul_has_one_instance_only_if_the_mlir_shows_that() {
        let instances = |number: usize, recorded: usize| -> Vec<u64> {
            let matmul = json!({ "stack": [], "result": [], "contracted": [], "dtypes": [] });
            let kernel = json!({ "number": number, "matmuls": vec![matmul; recorded] });
            let matmuls = migrated(json!({ "kernels": [kernel] }))["kernels"][0]["matmuls"].take();
            let matmuls: Vec<MatmulRecord> = serde_json::from_value(matmuls).unwrap();
            matmuls.iter().map(|matmul| matmul.instances).collect()
        };
        assert_eq!(instances(3, 2), [1, 1]);
        assert_eq!(instances(3, 1), [0]);
        assert_eq!(instances(0, 2), [0, 0]);
    }

    #[test]
    fn a_p_state_is_read_from_the_parameters() {
        let kernel = json!({ "parameters": [["chunk", "3"], ["xla_tpu_dvfs_p_state", "7"]] });
        assert_eq!(migrated(json!({ "kernels": [kernel] }))["kernels"][0]["p_state"], "7");
    }

    #[test]
    fn only_a_capture_of_a_server_becomes_complete() {
        for (program, is_complete) in [("server", true), ("script", false)] {
            let manifest = json!({ "command": { program: "a" }, "is_complete": false });
            assert_eq!(migrated(manifest)["is_complete"], is_complete);
        }
    }

    #[test]
    fn a_manifest_of_today_is_unchanged() {
        let record = |instances| MatmulRecord {
            stack: Vec::new(),
            result: Vec::new(),
            contracted: Vec::new(),
            instances,
            dtypes: Vec::new(),
        };
        let manifest = json!({
            "has_failed": false,
            "warnings": ["The program stopped early"],
            "kernels": [{ "number": 3, "matmuls": [record(4), record(0)] }],
        });
        assert_eq!(manifest["kernels"][0]["matmuls"][0]["copies"], 4);
        assert_eq!(migrated(manifest.clone()), manifest);
    }

    #[test]
    fn damage_is_left_for_the_reader() {
        let kernels = json!([7, { "matmuls": 7 }, { "matmuls": [7, null] }]);
        for damaged in [json!([1]), json!({ "has_failed": 7, "warnings": 7, "kernels": kernels })] {
            assert_eq!(migrated(damaged.clone()), damaged);
        }
    }
}
