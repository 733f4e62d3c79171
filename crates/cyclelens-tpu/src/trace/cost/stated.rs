//! Takes an op's work from the FLOPs and bytes that its trace states, where those can be trusted.

use cyclelens_machine::Bytes;
use cyclelens_model::{HbmTraffic, OpKind, Peaks, Work};
use prost::Message;

use super::kinds::is_in_background;
use super::written::Written;
use crate::proto::xspace::Accesses;
use crate::trace::stated::Stated;

/// XProf's numbers for a memory space, and for the two directions.
const HBM: u64 = 1;
const READ: i32 = 1;
const WRITE: i32 = 2;

/// Operands that are this share of an op's bytes cannot change its rate by more than that.
const NEGLIGIBLE: f64 = 0.001;

/// `chip` has the MXU's peak for `bfloat16`.
pub(crate) fn work(
    stated: &Stated,
    written: Option<&Written>,
    kind: OpKind,
    category: &str,
    chip: Peaks,
) -> Work {
    let positive = |figure: Option<f64>| figure.filter(|&it| it > 0.0 && it.is_finite());
    let accessed = positive(stated.bytes_accessed).or(positive(stated.raw_bytes_accessed));
    let bare = Work { accessed: accessed.map(|bytes| Bytes(bytes as u64)), ..Work::default() };
    let is_opaque = !matches!(kind, OpKind::Xla | OpKind::Collective);
    // A loop states the costs of the ops inside it. A Pallas call with no bytes has no
    // `cost_estimate`, and its FLOPs are then those of one pass through its code.
    if matches!(kind, OpKind::Control | OpKind::Transfer | OpKind::Offload)
        || is_in_background(written.map_or(category, |it| it.opcode))
        || (kind == OpKind::Pallas && accessed.is_none())
    {
        return bare;
    }
    // A matmul that states no FLOPs has not been counted.
    let is_matmul = category.starts_with("convolution") || category.starts_with("dot");
    let is_free = !is_opaque
        && !is_matmul
        && accessed.is_some()
        && stated.model_flops.or(stated.flops) == Some(0.0);
    let flops = positive(stated.model_flops).or(positive(stated.flops)).or(is_free.then_some(0.0));
    let (hbm, hbm_both_ways) = match (listed_traffic(stated), accessed, written) {
        (Some(traffic), ..) => (Some(traffic), None),
        (None, Some(accessed), Some(written)) => placed_traffic(accessed, written),
        (None, ..) => (None, bare.accessed),
    };
    // `flops` counts the MXU's passes as `bfloat16` FLOPs, so it tells the peak of the op's type.
    let speed = flops.zip(positive(stated.flops)).map_or(1.0, |(written, run)| written / run);
    let has_matmuls = is_opaque
        || ["convolution", "dot", "output", "custom"].iter().any(|it| category.starts_with(it));
    let has_matmuls =
        (has_matmuls || category.is_empty() || category == "fusion") && flops != Some(0.0);
    let peaks = Peaks {
        matrix_flops: chip.matrix_flops.filter(|_| has_matmuls).map(|peak| peak * speed),
        ..chip
    };
    let work = Work { flops, hbm, hbm_both_ways, ..bare };
    // The links limit a collective. Neither MXU nor HBM limits an op that works within VMEM.
    let is_mostly_in_hbm =
        work.hbm_total().zip(accessed).is_some_and(|(hbm, all)| hbm.0 as f64 >= all / 2.0);
    match kind {
        OpKind::Collective => work,
        _ => Work { peaks, is_without_matmuls: !has_matmuls && is_mostly_in_hbm, ..work },
    }
}

/// An XSpace lists an op's bytes by memory space and direction.
fn listed_traffic(stated: &Stated) -> Option<HbmTraffic> {
    let listed = Accesses::decode(stated.memory_breakdown.as_deref()?).ok()?.accesses;
    let sum = |direction: i32| {
        let own = listed.iter().filter(|it| it.space == HBM && it.direction == direction);
        Bytes(own.fold(0, |sum, access| access.bytes.saturating_add(sum)))
    };
    (!listed.is_empty()).then(|| HbmTraffic { read: sum(READ), written: sum(WRITE) })
}

/// Finds HBM's part of the `accessed` bytes by the layouts in the op's text. It is returned by
/// direction where that is known, and else as a sum, if that is.
fn placed_traffic(accessed: f64, written: &Written) -> (Option<HbmTraffic>, Option<Bytes>) {
    let Some((results, operands)) = written.results().zip(written.operands()) else {
        return (None, None);
    };
    let (read, little) = (accessed - results.all(), NEGLIGIBLE * accessed);
    // An op may read only a part of an operand, as a slice does, or write only a part of its result.
    let read_from_hbm = match read {
        _ if read < 0.0 || read > operands.all() => None,
        _ if read == operands.all() || operands.in_hbm <= little => Some(operands.in_hbm.min(read)),
        _ if operands.elsewhere <= little => Some(read - operands.elsewhere.min(read)),
        _ => None,
    };
    let traffic = read_from_hbm
        .map(|read| HbmTraffic { read: Bytes(read as u64), written: Bytes(results.in_hbm as u64) });
    let is_all_in_hbm = traffic.is_none() && results.elsewhere + operands.elsewhere <= little;
    (traffic, is_all_in_hbm.then_some(Bytes(accessed as u64)))
}
