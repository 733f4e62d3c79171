//! Follows the scalar unit through a program, to learn how often each bundle runs and how long
//! each transfer is waited for.
//!
//! # An example
//!
//! This program, for a v4, copies a block of 64 KiB from HBM and sums a row of it, three times.
//! Each line is one bundle, and the instructions in a bundle issue together.
//!
//! ```text
//! 0  %s0_s0 = inlined_call_operand.hbm [shape: f32[128,128], index: 0] ;; %s1_s1 = smov 0
//! 1  %2 = dma.hbm_to_vmem %s0_s0, 128, [#allocation1], [#allocation2]
//! 2  %3 = dma.done.wait [#allocation2], 128
//! 3  %v4_v0 = vld [vmem:[#allocation1]] ;; %s5_s1 = sadd.s32 1, %s1_s1
//! 4  %6 = vadd.xlane.f32.xlu0 %v4_v0 ;; %p7_p0 = scmp.ge.s32.totalorder %s5_s1, 3
//! 5
//! 6  %v8_v1 = vpop.xlane.xlu0 %6
//! 7  %9 = sbr.rel (!%p7_p0) target bundleno = 1
//! 8  %10 = vst [vmem:[#allocation3]] %v8_v1
//! 9  %11 = sfence
//! ```
//!
//! A name ends in its register, so `%s1_s1` and `%s5_s1` are both the loop's counter, `s1`.
//!
//! - Bundle 0 sets the counter to 0, and `s0` to "the address of operand 0". Real addresses are
//!   never needed: that label is what later ties a wait to the operand's `BlockSpec` (`value`).
//! - Bundle 1 starts a copy of 128 granules of 512 bytes, which will signal the semaphore
//!   `#allocation2`. The copy takes 505 ns to start and 69 ns to move, or 602 cycles.
//! - Bundle 2 waits for that semaphore, so the clock jumps to the copy's end (`Transfers`).
//! - Bundles 3 and 4 add 1 to the counter and compare it with 3. The replay does this arithmetic
//!   for real (`decode`, `scalar`). It never computes the vector instructions beside them.
//! - Bundle 5 is empty. The compiler leaves one bundle for each cycle in which it expects to wait
//!   for a result, here for the cross-lane sum that bundle 6 pops. (A real wait is longer.)
//! - Bundle 7 branches back while the counter is under 3. Bundle 8 is the branch's delay slot, and
//!   runs whether or not the branch is taken (`plan`).
//!
//! So bundles 1 to 8 issue three times, and 26 bundles issue in all. The scalar unit runs ahead of
//! the vector side, which hides some of its bundles (`timing`): the 26 take 20 cycles. The three
//! waits add 1804, for a total of 1824. The first wait is the pipeline's fill, which nothing could have
//! overlapped. The other two are the `dma-wait` that a second buffer would shorten.
//!
//! # Where values are not known
//!
//! Had the counter been compared with a value from the vector side, the branch's predicate would be
//! unknown. The replay then makes a choice and reports it: a guarded body runs, and a loop ends
//! after one iteration.
//!
//! # Long loops
//!
//! Had the counter been compared with a million, the replay would have run only the first thousands
//! of iterations, and proven that the rest repeat them (`steady`).

mod copies;
mod core;
mod decode;
mod hazards;
mod plan;
mod route;
mod run;
mod scalar;
mod steady;
#[cfg(test)]
mod tests;
mod timing;
mod value;

pub(crate) use self::core::{Conditions, Watch, chronicle, replay};
pub(crate) use self::hazards::Holds;
pub(crate) use self::plan::{Branch, Plan};
pub(crate) use self::run::Run;
pub(crate) use self::scalar::Images;
