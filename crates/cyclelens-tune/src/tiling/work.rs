//! Tells whether a launch does all the work of another one, on the same problem.

use cyclelens_model::tuning::{Cause, Effect, Rejection};
use cyclelens_text::{counted, exact};

use super::description::{Count, Description, Operand, Sweep, Use, Work, size};

/// Sums of FLOPs in floats that are this close are equal.
const ROUNDING: f64 = 1e-9;

pub(super) fn fault(
    candidate: &Description,
    original: &Description,
    effects: &[Effect],
) -> Option<Rejection> {
    let Some(new) = &candidate.work else {
        let message = "Not even the kernel's windows could be followed, so it may leave work out.";
        return (candidate != original).then(|| unknown(message.to_owned()));
    };
    let pair = Pair { candidate, original, new, old: original.work.as_ref(), effects };
    // What is certain comes before what is only in doubt.
    (pair.outside())
        .or_else(|| pair.operands().find_map(|it| it.fewer_elements()))
        .or_else(|| pair.operands().find_map(|it| it.unused_copies()))
        .or_else(|| pair.short_sweep())
        .or_else(|| pair.lost_sweep())
        .or_else(|| pair.fewer_flops())
        .or_else(|| pair.fewer_ops())
        .or_else(|| pair.operands().find_map(|it| it.unmasked_padding()))
        .or_else(|| pair.operands().find_map(|it| it.less_known()))
        .or_else(|| pair.uncounted())
}

pub(super) fn unchecked(candidate: &Description, original: &Description) -> Option<String> {
    let Some(work) = &candidate.work else {
        return Some("the kernel's loads and stores could not be followed".to_owned());
    };
    let mut uses = candidate.data().zip(&work.operands);
    if let Some((operand, _)) = uses.find(|(_, it)| !(it.read.is_exact && it.written.is_exact)) {
        let verb = if operand.is_output { "writes" } else { "reads" };
        return Some(format!(
            "only a bound is known of what the kernel {verb} of {}",
            operand.title()
        ));
    }
    let is_counted = |it: &Description| it.work.as_ref().is_some_and(|it| it.computed.is_some());
    (!is_counted(candidate) || !is_counted(original))
        .then(|| "the trips of some loop could not be counted".to_owned())
}

struct Pair<'a> {
    candidate: &'a Description,
    original: &'a Description,
    new: &'a Work,
    /// If the original's work is not known, it is taken to have no flaw.
    old: Option<&'a Work>,
    effects: &'a [Effect],
}

/// What both launches do with one operand.
struct Uses<'a> {
    operand: &'a Operand,
    new: &'a Use,
    old: Option<&'a Use>,
}

impl Pair<'_> {
    fn operands(&self) -> impl Iterator<Item = Uses<'_>> {
        let new = self.candidate.data().zip(&self.new.operands);
        new.enumerate().map(|(index, (operand, new))| Uses {
            operand,
            new,
            old: self.old.and_then(|old| old.operands.get(index)),
        })
    }

    fn outside(&self) -> Option<Rejection> {
        let old = self.old.map_or(&[][..], |old| &old.outside);
        let new = self.new.outside.iter().find(|new| old.iter().all(|old| old.name != new.name))?;
        let place =
            |at: i64| format!("{}{}", if at < 0 { "-" } else { "" }, exact(at.unsigned_abs()));
        Some(unknown(format!(
            "The kernel takes {} to {} on axis {} of {}, which has a length of {}.",
            place(new.start),
            place(new.end),
            new.axis,
            new.name,
            exact(new.length)
        )))
    }

    /// Finds a loop of `length // size` trips with a remainder, or one that has kept its number of
    /// trips with smaller slices. Any other sweep may stop short because the data does.
    fn short_sweep(&self) -> Option<Rejection> {
        let old_sweeps = self.old.map_or(&[][..], |old| &old.sweeps);
        let reach = |it: &Sweep| it.count as f64 * it.size as f64 / it.length as f64;
        let new = self.new.sweeps.iter().filter(|new| !new.is_finished).find(|new| {
            let is_alike = |old: &&Sweep| {
                (&old.name, old.axis) == (&new.name, new.axis) && !old.lines.is_disjoint(&new.lines)
            };
            let mut alike = old_sweeps.iter().filter(is_alike);
            let was_as_short =
                alike.clone().any(|old| !old.is_finished && reach(old) <= reach(new));
            let rounds_down = Some(new.count) == new.length.checked_div(new.size);
            !was_as_short && (rounds_down || alike.any(|old| old.count == new.count))
        })?;
        Some(less(format!(
            "The kernel takes {} of {} on axis {} of {}, and leaves out the rest of its {}.",
            counted(new.count, "slice", "slices"),
            exact(new.size),
            new.axis,
            new.name,
            exact(new.length)
        )))
    }

    /// Finds a loop that has no trips left, and for which no other code runs.
    fn lost_sweep(&self) -> Option<Rejection> {
        let old = self.old.filter(|old| self.new.lines.is_subset(&old.lines))?;
        let lost = old.sweeps.iter().find(|it| {
            it.count > 1 && it.lines.is_subset(&old.lines) && it.lines.is_disjoint(&self.new.lines)
        })?;
        Some(less(format!(
            "The loop at {}, which took {} of {}, has no trips.",
            lost.lines.first()?,
            counted(lost.count, "slice", "slices"),
            lost.name
        )))
    }

    fn fewer_flops(&self) -> Option<Rejection> {
        let (new, old) = (self.new.computed.as_ref()?, self.old?.computed.as_ref()?);
        // With other blocks, a kernel that skips blocks skips more or less.
        let has_other_blocks = self.effects.contains(&Effect::Blocks);
        let has_other_tables = !self.candidate.tables().eq(self.original.tables());
        if has_other_blocks && (new.skips || old.skips || has_other_tables) && new.flops > 0.0 {
            return None;
        }
        let needed = old.flops * self.share_of_data();
        (new.flops < needed * (1.0 - ROUNDING)).then(|| {
            less(format!(
                "The kernel's matmuls do {} FLOPs, and the original's do {}.",
                exact(new.flops as u64),
                exact(old.flops as u64)
            ))
        })
    }

    /// With the same division of the work, all ops count. With another, those of repeats do.
    fn fewer_ops(&self) -> Option<Rejection> {
        let (new, old) = (self.new.computed.as_ref()?, self.old?.computed.as_ref()?);
        let has_other_blocks = self.effects.contains(&Effect::Blocks);
        let counted = if self.effects.is_empty() { &old.ops } else { &old.repeated };
        counted.iter().find_map(|(name, repeated)| {
            let all = *old.ops.get(name)?;
            let needed = if has_other_blocks { repeated * self.share_of_data() } else { all };
            let done = new.ops.get(name).copied().unwrap_or(0.0);
            (done < needed * (1.0 - ROUNDING)).then(|| {
                less(format!(
                    "The kernel computes `{name}` for {} elements, and the original for {}.",
                    exact(done as u64),
                    exact(all as u64)
                ))
            })
        })
    }

    /// Returns a share of the original's work that is surely not spent on padding.
    fn share_of_data(&self) -> f64 {
        if !self.effects.contains(&Effect::Blocks) {
            return 1.0;
        }
        let padded = (self.original.data())
            .filter_map(|it| Some(size(it.unpadded.as_ref()?) as f64 / size(&it.shape) as f64));
        let uses = self.old.iter().flat_map(|old| &old.operands);
        padded.chain(uses.flat_map(|it| &it.partial).map(|it| it.share)).product()
    }

    fn uncounted(&self) -> Option<Rejection> {
        let message = "It cannot be told how often the kernel's loops run, as it can for the \
                       original.";
        (self.new.computed.is_none() && self.old?.computed.is_some())
            .then(|| unknown(message.to_owned()))
    }
}

impl Uses<'_> {
    /// Lists what is done with the operand, with the candidate's count and the original's.
    /// Whether an output is read back depends on the blocks, and does not count.
    fn counts(&self) -> impl Iterator<Item = (&'static str, Count, Option<Count>)> {
        let reads = ("reads", self.new.read, self.old.map(|old| old.read));
        let writes = ("writes", self.new.written, self.old.map(|old| old.written));
        let is_output = self.operand.is_output;
        // An input is written only if it is a ref. One that is lost from sight only may be.
        let is_written = is_output || self.old.is_some_and(|old| old.written.is_exact);
        [(!is_output).then_some(reads), is_written.then_some(writes)].into_iter().flatten()
    }

    fn fewer_elements(&self) -> Option<Rejection> {
        let (name, all) = (self.operand.title(), size(self.operand.data_shape()));
        self.counts().find_map(|(verb, new, old)| {
            let before = old.map_or(all, |old| old.elements);
            if new.elements >= before {
                return None;
            }
            let is_certain = old.is_some_and(|old| old.is_exact);
            let message = format!(
                "The kernel {verb} {}{} of the {} elements of {name}, and the original {} {}.",
                if new.is_exact { "" } else { "at most " },
                exact(new.elements),
                exact(all),
                if is_certain { verb } else { "may reach" },
                if before == all { "all".to_owned() } else { exact(before) },
            );
            Some(if is_certain { less(message) } else { unknown(message) })
        })
    }

    fn unused_copies(&self) -> Option<Rejection> {
        let (unused, copied) = self.new.unused;
        let (before, of) = self.old.map_or((0, 1), |old| old.unused);
        let is_more =
            u128::from(unused) * u128::from(of.max(1)) > u128::from(before) * u128::from(copied);
        is_more.then(|| {
            let (verb, way) =
                if self.operand.is_output { ("stores", "to") } else { ("loads", "from") };
            less(format!(
                "The kernel never {verb} {} of the {} elements in the buffers that it copies {way} {}.",
                exact(unused),
                exact(copied),
                self.operand.title()
            ))
        })
    }

    fn unmasked_padding(&self) -> Option<Rejection> {
        let was_partial =
            |axis| self.old.is_some_and(|old| old.partial.iter().any(|it| it.axis == axis));
        let new = self.new.partial.iter().find(|it| !it.is_harmless && !was_partial(it.axis))?;
        Some(unknown(format!(
            "On axis {} of {}, a block of {} is not all data, and no mask is seen to keep its \
             padding out of the results.",
            new.axis,
            self.operand.title(),
            exact(new.block)
        )))
    }

    fn less_known(&self) -> Option<Rejection> {
        let (verb, ..) = self
            .counts()
            .find(|(_, new, old)| !new.is_exact && old.is_some_and(|it| it.is_exact))?;
        Some(unknown(format!(
            "It cannot be told how much of {} the kernel {verb}, as it can for the original.",
            self.operand.title()
        )))
    }
}

fn less(message: String) -> Rejection {
    Rejection { cause: Cause::LessWork, message }
}

fn unknown(message: String) -> Rejection {
    Rejection { cause: Cause::UnknownWork, message }
}
