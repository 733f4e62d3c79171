//! Generates the protobuf types, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    prost_build::compile_fds(protox::compile(["ncu.proto"], ["proto"])?)?;
    Ok(())
}
