//! The inputs on which fuzzing found a fault.

#[path = "../../../fuzz/harness.rs"]
mod harness;

#[test]
fn no_kept_input_is_a_fault_any_more() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../fuzz/faults");
    let inputs: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!inputs.is_empty());
    for path in inputs {
        println!("{}", path.display());
        harness::run(&std::fs::read(path).unwrap());
    }
}
