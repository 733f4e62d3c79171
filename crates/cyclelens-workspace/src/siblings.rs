//! Names each variant of a kernel by how it differs from the others.
//!
//! Siblings are the variants of one function for the same shapes. No name depends on the order in
//! which they were launched, and no two kernels of a profile end with the same id and variant.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cyclelens_model::{Amount, Clue, Fact, Kernel, Parameter, Variant};

/// `kernels` are in the order of their launches. Those that only repeat another are removed.
pub(crate) fn distinguish(kernels: &mut Vec<Kernel>) {
    for kernel in kernels.iter_mut() {
        for fact in &kernel.origin.facts {
            if let Fact::KeptInVmem(names) = fact {
                kernel.identity.variant.add_clue(Clue::InVmem, names);
            }
        }
    }
    note_launch_order(kernels);
    merge_repeats(kernels);

    let shapes = |variant: &Variant| format!("{}{:?}", variant.label, variant.shapes);
    for siblings in groups(kernels, shapes) {
        show_parameters(kernels, &siblings);
    }
    let clues: BTreeSet<Clue> =
        kernels.iter().flat_map(|kernel| kernel.identity.variant.clues.keys()).copied().collect();
    for clue in clues {
        // The digest says nothing to a reader, so the parts in which twins differ are shown first.
        if clue == Clue::Specialization {
            show_specializations(kernels);
        }
        show_among_twins(kernels, clue.name(), |kernel| {
            kernel.identity.variant.clues.get(&clue).cloned()
        });
    }
    // An edit may change what follows, so it is shown but never used to pair kernels.
    show_among_twins(kernels, "line", |kernel| Some(kernel.call.stack.first()?.line.to_string()));
    for mut twins in groups(kernels, Variant::to_string) {
        twins.sort_by_key(|&index| Reverse(kernels[index].total.map_or(0.0, Amount::count) as u64));
        for (rank, index) in (1..).zip(twins) {
            append(&mut kernels[index], &Parameter::new("rank", rank));
        }
    }
}

/// Lists the indices of each two or more kernels that have the same id and the same key.
fn groups(kernels: &[Kernel], key: impl Fn(&Variant) -> String) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<(&str, String), Vec<usize>> = BTreeMap::new();
    for (index, Kernel { identity, .. }) in kernels.iter().enumerate() {
        groups.entry((&identity.id, key(&identity.variant))).or_default().push(index);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// All the launches of the same code from one place count as one, whichever program they are in.
fn note_launch_order(kernels: &mut [Kernel]) {
    for alike in groups(kernels, Variant::plain) {
        let mut firsts: Vec<usize> = Vec::new();
        for index in alike {
            let known = firsts.iter().position(|&i| is_same_launch(&kernels[i], &kernels[index]));
            let position = known.unwrap_or(firsts.len());
            firsts.extend(known.is_none().then_some(index));
            kernels[index].identity.variant.launch_order = position as u32;
        }
    }
}

/// Whether two estimates are of the same code, launched from the same place.
fn is_same_launch(a: &Kernel, b: &Kernel) -> bool {
    let place = |kernel: &Kernel| {
        let call = kernel.call.stack.first()?;
        Some((kernel.sources.path(call.file).to_owned(), call.line, call.column))
    };
    let (ours, theirs) = (&a.identity.variant.clues, &b.identity.variant.clues);
    ours.contains_key(&Clue::Code)
        && !a.origin.has_estimated_lines
        && [Clue::Code, Clue::Types].iter().all(|clue| ours.get(clue) == theirs.get(clue))
        && a.identity.name == b.identity.name
        && place(a) == place(b)
}

/// A kernel is compiled for each program that launches it. Where that made no difference, one
/// kernel stands for them all.
fn merge_repeats(kernels: &mut Vec<Kernel>) {
    let clue = |kernel: &Kernel, clue| kernel.identity.variant.clues.get(&clue).cloned();
    let is_repeat = |a: &Kernel, b: &Kernel| {
        is_same_launch(a, b)
            && a.identity.variant.parameters == b.identity.variant.parameters
            && clue(a, Clue::InVmem) == clue(b, Clue::InVmem)
            && a.total.map(Amount::count) == b.total.map(Amount::count)
    };
    let mut removed = BTreeSet::new();
    for mut rest in groups(kernels, Variant::plain) {
        // The one that is kept has the most assumptions, so that no warning is lost.
        rest.sort_by_key(|&index| {
            (Reverse(kernels[index].origin.assumptions.len()), clue(&kernels[index], Clue::Program))
        });
        while let Some((&kept, others)) = rest.split_first() {
            let (repeats, others): (Vec<usize>, Vec<usize>) =
                others.iter().partition(|&&index| is_repeat(&kernels[kept], &kernels[index]));
            let all = || repeats.iter().chain([&kept]).map(|&index| &kernels[index]);
            let launches =
                all().filter_map(|kernel| kernel.runs.launches).reduce(u64::saturating_add);
            let programs: BTreeSet<String> =
                all().filter_map(|kernel| clue(kernel, Clue::Program)).collect();
            kernels[kept].runs.launches = launches;
            kernels[kept].identity.variant.add_clue(Clue::Program, programs);
            removed.extend(repeats);
            rest = others;
        }
    }
    let mut indices = 0..;
    kernels.retain(|_| indices.next().is_some_and(|index| !removed.contains(&index)));
}

/// Shows the parameters in which the siblings differ.
fn show_parameters(kernels: &mut [Kernel], siblings: &[usize]) {
    let variants: Vec<Variant> =
        siblings.iter().map(|&index| kernels[index].identity.variant.clone()).collect();
    let values = |name: &str| -> Vec<Option<&String>> {
        variants.iter().map(|variant| Some(&variant.parameter(name)?.value)).collect()
    };
    for (&index, variant) in siblings.iter().zip(&variants).filter(|(_, v)| !v.lists_parameters) {
        let mut shown_for_operands = Vec::new();
        for parameter in &variant.parameters {
            let values = values(&parameter.name);
            if values.iter().all(|value| *value == values[0]) {
                continue;
            }
            // Operands that have the same blocks in every sibling are named only once.
            if parameter.is_of_operand() {
                if shown_for_operands.contains(&values) {
                    continue;
                }
                shown_for_operands.push(values);
            }
            append(&mut kernels[index], parameter);
        }
    }
}

fn show_specializations(kernels: &mut [Kernel]) {
    let all = kernels.iter().flat_map(|kernel| &kernel.identity.variant.specialization);
    let names: BTreeSet<String> = all.map(|part| part.name.clone()).collect();
    for twins in groups(kernels, Variant::to_string) {
        for name in &names {
            show_among(kernels, &twins, name, |kernel| {
                let parts = &kernel.identity.variant.specialization;
                Some(parts.iter().find(|part| part.name == *name)?.value.clone())
            });
        }
    }
}

/// Shows a value for the kernels that still read alike, wherever they differ in it.
fn show_among_twins(kernels: &mut [Kernel], name: &str, value: impl Fn(&Kernel) -> Option<String>) {
    for twins in groups(kernels, Variant::to_string) {
        show_among(kernels, &twins, name, &value);
    }
}

fn show_among(
    kernels: &mut [Kernel],
    twins: &[usize],
    name: &str,
    value: impl Fn(&Kernel) -> Option<String>,
) {
    let values: Vec<_> = twins.iter().map(|&index| value(&kernels[index])).collect();
    if values.iter().all(|value| *value == values[0]) {
        return;
    }
    for (&index, value) in twins.iter().zip(values) {
        if let Some(value) = value {
            append(&mut kernels[index], &Parameter::new(name, value));
        }
    }
}

fn append(kernel: &mut Kernel, parameter: &Parameter) {
    let distinction = &mut kernel.identity.variant.distinction;
    if !distinction.is_empty() {
        distinction.push(' ');
    }
    *distinction += &parameter.to_string();
}
