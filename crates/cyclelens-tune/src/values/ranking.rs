//! Chooses the values that are worth a trial, and puts the likeliest first.

use std::collections::BTreeMap;

use cyclelens_source::code::{ExpressionId, Form};

use super::calls::Calls;
use super::flow::Flow;
use super::literals::{self, Size};
use super::naming::{Name, Names};
use super::program::Program;
use super::reach::Reach;
use super::uses::{self, Along, Use, index_map, is_scratch};
use super::vocabulary::{
    makes_array, makes_data, suggests_no_size, suggests_problem, suggests_tuning,
};

/// No vreg has fewer rows, so a smaller literal in a shape is rather a part of the algorithm.
const LEAST_BARE_SIZE: u64 = 8;

pub(super) struct Analysis<'a> {
    pub(super) program: &'a Program<'a>,
    pub(super) calls: &'a Calls<'a>,
    pub(super) reach: &'a Reach<'a>,
    pub(super) flow: Flow<'a>,
    pub(super) names: Names<'a>,
    /// What may reach a use, with its distance from the nearest.
    pub(super) sources: BTreeMap<ExpressionId, (u32, Use)>,
}

#[derive(Clone)]
pub(super) struct Suspect {
    pub(super) name: Name,
    /// The first is the one that has the name.
    pub(super) literals: Vec<ExpressionId>,
}

impl<'a> Analysis<'a> {
    pub(super) fn new(
        program: &'a Program<'a>,
        calls: &'a Calls<'a>,
        reach: &'a Reach<'a>,
    ) -> Analysis<'a> {
        let flow = Flow::new(program, calls, reach);
        let uses = uses::find(program, calls, reach).into_iter();
        let sources = flow.sources(uses.map(|(kind, part)| (kind.distance(), kind, part)));
        Analysis { program, calls, reach, flow, names: Names::new(program, calls), sources }
    }

    pub(super) fn suspects(&self) -> Vec<Suspect> {
        let program = self.program;
        let sizes = literals::sizes(program, self.calls, self.reach);
        let mut groups = BTreeMap::<Size, Vec<ExpressionId>>::new();
        sizes.iter().for_each(|(literal, size)| groups.entry(*size).or_default().push(*literal));
        let of_arrays =
            self.sources_of(|it| makes_array(program, it) && !self.reach.is_in_kernel(it));
        let of_results = self.sources_of(|it| self.computes(it));

        let mut nearest_first = Vec::from_iter(&self.sources);
        nearest_first.sort_by_key(|(id, (distance, _))| (self.is_bare(**id), *distance));
        let mut ranked = Vec::new();
        for (&id, &(distance, kind)) in nearest_first {
            let Some(name) = self.name_if_suspect(id, kind, sizes.get(&id)) else { continue };
            let size = match kind {
                Use::Block(along @ Along::GridAxis(_)) => Size::of(program, id, along),
                _ => None,
            };
            let group = sizes.get(&id).copied().or(size).and_then(|size| groups.remove(&size));
            if group.is_none() && sizes.contains_key(&id) {
                continue;
            }
            let others = group.into_iter().flatten().filter(|it| *it != id);
            let is_of_problem = suggests_problem(&name.short);
            if is_of_problem && of_results.contains_key(&id) {
                continue;
            }
            let is_late =
                is_of_problem || of_arrays.contains_key(&id) || kind == Use::Block(Along::Nothing);
            let is_plain = suggests_tuning(&name.short) || self.is_bare(id);
            let rank = (is_late, distance + if is_plain { 0 } else { 8 }, id);
            ranked
                .push((rank, Suspect { name, literals: [id].into_iter().chain(others).collect() }));
        }
        ranked.sort_by_key(|it| it.0);
        ranked.into_iter().map(|it| it.1).collect()
    }

    fn name_if_suspect(&self, id: ExpressionId, kind: Use, size: Option<&Size>) -> Option<Name> {
        let program = self.program;
        let name = self.names.of(id);
        let short = name.as_ref().map_or("", |it| &it.short);
        let count = match program.form(id) {
            Form::Count(count @ 1..) => *count,
            Form::Flag(_) if kind == Use::Unroll || short.to_lowercase().contains("unroll") => {
                return name;
            }
            _ => return None,
        };
        if matches!(kind, Use::Buffers | Use::Unroll) && self.names.given(id).is_some() {
            return name;
        }
        if self.is_bare(id) {
            let along = size.map_or(Along::Unknown, |it| it.along);
            let is_size = size.is_some() || matches!(kind, Use::Block(_) | Use::Slice);
            let is_suspect = is_size && along != Along::Nothing && count >= LEAST_BARE_SIZE;
            let is_operand = matches!(program.form(program.code[id].parent?), Form::Arithmetic(..));
            return (is_suspect && !is_operand).then(|| self.bare_name(id, along));
        }
        // In `(n + size - 1) // size` and in `max(size, 1)`, the literal is no size.
        let is_part = self.names.given(id).is_none();
        let is_term = matches!(
            program.code[id].parent.map(|it| program.form(it)),
            Some(Form::Arithmetic(..))
        ) && !(suggests_tuning(short)
            && (short.ends_with(".factor") || short.ends_with(".divisor")));
        if is_part && (is_term || count == 1) || suggests_no_size(short) {
            return None;
        }
        name.or_else(|| {
            let call = program.outwards(id).map(|it| program.called(it)).find(|it| !it.is_empty());
            let function = &program.code[program.code[id].scope];
            let short = call
                .or(function.parent.map(|_| function.name.as_str()))
                .filter(|it| !it.is_empty());
            Some(Name { short: short.unwrap_or("size").to_owned(), owner: String::new() })
        })
    }

    /// Whether a literal stands in the very shape or slice that it sizes.
    fn is_bare(&self, id: ExpressionId) -> bool {
        let program = self.program;
        program.outwards(id).any(|it| {
            matches!(program.form(it), Form::Slice(_))
                || is_scratch(program, it)
                || matches!(
                    program.called(it),
                    "BlockSpec" | "ds" | "dslice" | "Slice" | "loop" | "range"
                )
        })
    }

    /// Names the rows of `pl.BlockSpec((256, 128), lambda i: (i, 0))` as `block_i`.
    fn bare_name(&self, id: ExpressionId, along: Along) -> Name {
        let program = self.program;
        let spec = program.outwards(id).find(|it| program.called(*it) == "BlockSpec");
        let index = spec.and_then(|it| index_map(program, self.calls, it)).and_then(|function| {
            let Along::GridAxis(axis) = along else { return None };
            program.code[function].parameters.get(axis)
        });
        let short = match (index, spec) {
            (Some(index), _) => format!("block_{}", index.name),
            (None, Some(_)) => "block".to_owned(),
            (None, None) => "slice".to_owned(),
        };
        let owner = spec.and_then(|it| self.names.given(it)).map(|it| it.short.clone());
        Name { short, owner: owner.unwrap_or_default() }
    }

    /// Whether a kernel compares here, or computes with its data and not just with positions.
    fn computes(&self, id: ExpressionId) -> bool {
        let program = self.program;
        let is_data = |id: ExpressionId| match program.form(program.resolved(id)) {
            Form::Subscript(owner, _) => program.last_name(*owner) != "shape",
            Form::Call(..) => makes_data(program, program.resolved(id)),
            _ => false,
        };
        self.reach.is_in_kernel(id)
            && match program.form(id) {
                Form::Comparison(_) => true,
                Form::Arithmetic(..) => program.inwards(id).into_iter().any(is_data),
                _ => false,
            }
    }

    /// Finds what may reach the parts of the expressions that are chosen.
    fn sources_of(
        &self,
        is_chosen: impl Fn(ExpressionId) -> bool,
    ) -> BTreeMap<ExpressionId, (u32, ())> {
        let chosen = self.reach.relevant.iter().filter(|it| is_chosen(**it));
        let parts = chosen.flat_map(|it| self.program.form(*it).parts());
        self.flow.sources(parts.map(|part| (0, (), (part, Vec::new()))))
    }
}
