//! What Triton made of a kernel with no GPU: instructions, registers and spills, and never a time.

use std::path::Path;

use cyclelens_machine::{Block, Bytes, Gpu, Vendor};
use cyclelens_model::{Amount, Basis, Fact, Fit, Kernel, Listing, Obstacle, Span, format};

use crate::assembly::{files, number_after};
use crate::count::Launch;
use crate::error::damaged;
use crate::ir::Function;
use crate::isa::{Class, mnemonic};
use crate::op::Op;
use crate::{Damage, Error, amd_spills, cubin, flaws, launched, ptx, share};

/// One compile, as the driver has left it.
pub struct Compile<'a> {
    pub folder: &'a Path,
    pub gpu: &'a Gpu,
    pub shared_memory: Bytes,
    /// A Gluon kernel has no TTIR.
    pub ttir: Option<Listing>,
    pub ttgir: Listing,
}

/// Fills in `kernel`, whose hardware must be a GPU.
pub fn compiled(compile: &Compile, kernel: &mut Kernel) -> Result<(), Error> {
    let Compile { folder, gpu, shared_memory, .. } = *compile;
    let text = |name: &str| std::fs::read_to_string(folder.join(name));
    let (mut ops, assembly, resources, labels) = match gpu.vendor {
        Vendor::Amd => {
            let assembly = text("amdgcn.txt")?;
            let labels = [".vgpr_count:", ".private_segment_fixed_size:"];
            (of_amdgcn(&assembly, kernel), assembly.clone(), assembly, labels)
        }
        Vendor::Nvidia => {
            let cubin = std::fs::read(folder.join("kernel.cubin"))?;
            let cubin = cubin::Cubin::parse(&cubin)?;
            let first = cubin.functions().into_iter().next().ok_or(Damage::KernelNotInCode)?;
            let ops = cubin.ops(&first, cubin::INSTRUCTION_BYTES, &mut kernel.sources)?;
            let ops = with_sass(ops, &text("live.txt").or_else(|_| text("sass.txt"))?);
            (ops, text("ptx.txt")?, text("resources.txt").unwrap_or_default(), ["REG:", "STACK:"])
        }
    };
    let [registers, local_bytes] = labels.map(|label| number_after(&resources, label));
    let waves_per_simd = number_after(&assembly, "; Occupancy:");
    let matrix = ops.iter().filter(|op| op.class == Class::Matrix).count() as u64;
    let facts = [
        registers.map(Fact::Registers),
        local_bytes.filter(|&bytes| bytes > 0).map(|bytes| Fact::LocalMemory(Bytes(bytes.into()))),
        waves_per_simd.map(Fact::WavesPerSimd),
        Some(Fact::TensorInstructions(matrix)),
        Some(Fact::SharedMemory(shared_memory)),
    ];
    kernel.origin.facts.extend(facts.into_iter().flatten());
    kernel.origin.basis = Basis::Static;
    kernel.origin.method = Some("Each instruction counts once, however often it runs. This is the size of the code, and no time.".to_owned());
    kernel.total = Some(Amount::Instructions(ops.len() as f64));
    ops.iter_mut().for_each(|op| op.total = 1.0);

    // The launch may be unknown, as for a kernel that was only warmed up.
    let launch: Option<Launch> = match std::fs::read(folder.join("launch.json")) {
        Ok(bytes) => Some(serde_json::from_slice(&bytes).map_err(damaged)?),
        Err(_) => None,
    };
    let threads = ptx::threads(&assembly).or(number_after(&assembly, ".max_flat_workgroup_size:"));
    if let (Some(threads), Some(registers), Some(details)) =
        (threads, registers, kernel.hardware.on_gpu_mut())
    {
        let (warps, barriers) = (threads.div_ceil(gpu.warp_size), ptx::barriers(&assembly));
        let tensor_memory = ptx::tensor_memory(&assembly);
        let block =
            Block { warps, registers, waves_per_simd, shared_memory, barriers, tensor_memory };
        // With `num_ctas`, each program is a cluster of blocks.
        let cluster =
            compile.ttgir.rows.iter().find_map(|row| number_after(&row.text, "\"ttg.num-ctas\" ="));
        let blocks =
            launch.as_ref().map(|it| it.blocks().saturating_mul(cluster.unwrap_or(1).into()));
        let fit = Fit::of(&block, blocks, gpu);
        let grid = launch.as_ref().map(|it| it.grid).unwrap_or_default();
        kernel.analysis.obstacle = Obstacle::of(&fit, tensor_memory, grid, gpu);
        let is_launchable = kernel.analysis.obstacle.is_none();
        details.is_launchable = Some(is_launchable);
        details.fit =
            Some(if is_launchable { fit } else { Fit { occupancy: None, waves: None, ..fit } });
    }
    let (ttir, ttgir) =
        (compile.ttir.as_ref().and_then(Function::of), Function::of(&compile.ttgir));
    let written = if compile.ttir.is_some() { ttir.as_ref() } else { ttgir.as_ref() };
    let counted = launch
        .and_then(|launch| launched::count_work(written, ttgir.as_ref(), launch, gpu, kernel));
    let is_gluon = compile.ttir.is_none();
    let evidence =
        flaws::Evidence { ttgir: ttgir.as_ref(), counted: counted.as_ref(), code: &ops, is_gluon };
    kernel.analysis.flaws = flaws::find(&evidence, kernel);
    share::fill(kernel, &ops, None);
    Ok(())
}

/// `sass` has rows of `/*0510*/ LDG.E R8, [R8.64] ;`, which may end in `// | 61 |`: the live registers.
fn with_sass(mut ops: Vec<Op>, sass: &str) -> Vec<Op> {
    for row in sass.lines() {
        let Some((offset, rest)) =
            row.trim_start().strip_prefix("/*").and_then(|rest| rest.split_once("*/"))
        else {
            continue;
        };
        let index =
            usize::from_str_radix(offset, 16).map(|offset| offset / cubin::INSTRUCTION_BYTES);
        if let (Some(op), Some((text, notes))) =
            (index.ok().and_then(|index| ops.get_mut(index)), rest.split_once(';'))
        {
            *op = Op {
                live_registers: number_after(notes, "|"),
                ..Op::new(op.offset, text, op.stack)
            };
        }
    }
    // The function is padded after the branch that catches a thread which runs off its end.
    while ops.last().is_some_and(|op| mnemonic(&op.text) == "NOP") {
        ops.pop();
    }
    ops
}

/// A location reads `.loc 2 50 21 ; standard.py:50:21 @[ matmul.py:29:21 ]`, with callers by file name.
fn of_amdgcn(assembly: &str, kernel: &mut Kernel) -> Vec<Op> {
    let files = files(assembly);
    let (mut ops, mut stack) = (Vec::new(), None);
    for row in
        assembly.lines().take_while(|row| !row.trim_start().starts_with(".section")).map(str::trim)
    {
        if let Some(location) = row.strip_prefix(".loc") {
            let mut words = location.split_whitespace();
            let own = words.next().and_then(|number| files.get(number)).zip(words.next());
            let callers = location.split("@[").skip(1).filter_map(|caller| {
                let (name, line) = caller
                    .trim()
                    .trim_end_matches([' ', ']'])
                    .rsplit_once(':')?
                    .0
                    .rsplit_once(':')?;
                let mut named = files.values().filter(|path| {
                    path.ends_with(name) && format::file_name(path) == format::file_name(name)
                });
                Some((named.next().filter(|_| named.next().is_none())?, line))
            });
            let span = |(path, line): (&String, &str)| {
                Some(Span::at_line(
                    kernel.sources.file_id(path),
                    line.parse().ok().filter(|&line| line > 0)?,
                ))
            };
            let frames: Vec<Span> = own.into_iter().chain(callers).filter_map(span).collect();
            stack = kernel.sources.stack_id(&frames);
        } else if row.starts_with(|c: char| c.is_ascii_lowercase()) && !mnemonic(row).ends_with(':')
        {
            ops.push(Op::new(ops.len() as u32, row, stack));
        }
    }
    amd_spills::locate(&mut ops);
    ops
}
