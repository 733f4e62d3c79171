//! Generates the protobuf types, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let schemas = protox::compile(["hlo.proto", "llo.proto", "xspace.proto"], ["proto"])?;
    prost_build::Config::new().include_file("proto.rs").compile_fds(schemas)?;
    Ok(())
}
