//! Cargo sees a change in an embedded file by itself, but not a file that is new.

fn main() {
    println!("cargo::rerun-if-changed=python");
}
