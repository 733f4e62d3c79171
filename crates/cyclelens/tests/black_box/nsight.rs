//! Nsight Compute's throughput, and the advice that follows from it.
//!
//! The export here is assembled. `tests/test_gpu_throughput.py` has real reports, and `ncu`.

use crate::support::{Json, Workspace, assert_has, assert_lacks};

const EXPORT: &str = include_str!("../../../../fixtures/assembled/ncu.csv");

#[test]
fn advice_is_in_the_language_of_the_kernels_file() {
    let workspace = Workspace::new();
    let advice = |export: String| {
        workspace.write("x.csv", export);
        let report = workspace.report(&["x.csv"]);
        let findings = report["kernels"].only()["findings"].items().iter();
        Vec::from_iter(findings.map(|finding| finding["message"].text().to_owned()))
    };
    let [triton, cuda] =
        ["transpose.py", "transpose.cu"].map(|it| advice(EXPORT.replace("transpose.py", it)));
    assert_eq!(triton.len(), cuda.len());
    assert_has(triton.join(" "), "num_warps");
    assert_has(cuda.join(" "), "neighbouring threads");
    for word in ["num_warps", "num_stages", "tl.", "Triton"] {
        assert_lacks(cuda.join(" "), word);
    }
}
