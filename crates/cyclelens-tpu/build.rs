//! Generates the protobuf types, with no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let schemas = protox::compile(["hlo.proto", "llo.proto", "xspace.proto"], ["proto"])?;
    // Nearly every member of a region is an instruction, which would else take a loop's room.
    prost_build::Config::new()
        .boxed(".llo.Member.loop")
        .boxed(".llo.Member.predicated")
        .include_file("proto.rs")
        .compile_fds(schemas)?;
    Ok(())
}
