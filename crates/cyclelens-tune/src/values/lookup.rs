//! Finds the value that the user means by a name.

use cyclelens_source::code::{ExpressionId, Form, ScopeId};

use super::naming::Name;
use super::ranking::{Analysis, Suspect};
use super::written::UnknownName;

/// An error lists no more names than this.
const MOST_LISTED: usize = 8;

pub(super) fn find(analysis: &Analysis, wanted: &str) -> Result<Suspect, UnknownName> {
    let Analysis { program, names, .. } = analysis;
    let suspects = analysis.suspects();
    let is_wanted = |id: ExpressionId, name: &Name| {
        wanted.contains(&name.short) && names.spellings(id, name).iter().any(|it| it == wanted)
    };
    let mut found =
        Vec::from_iter(suspects.iter().filter(|it| is_wanted(it.literals[0], &it.name)).cloned());
    let all = Vec::from_iter(program.expressions().filter_map(|id| Some((id, names.given(id)?))));
    if found.is_empty() {
        let named = all.iter().filter(|(id, name)| is_wanted(*id, name));
        let mut doubted =
            Vec::from_iter(named.map(|&(id, name)| (doubts(analysis, id, name), id, name)));
        let least = doubted.iter().map(|it| it.0).min();
        doubted.retain(|it| Some(it.0) == least);
        found.extend(
            doubted
                .into_iter()
                .map(|(_, id, name)| Suspect { name: name.clone(), literals: vec![id] }),
        );
    }
    if found.len() == 1 {
        return Ok(found.remove(0));
    }
    let apart = |suspects: &[Suspect]| {
        names.apart(&Vec::from_iter(suspects.iter().map(|it| (it.literals[0], it.name.clone()))))
    };
    if !found.is_empty() {
        let listed = list(apart(&found));
        return Err(UnknownName(format!(
            "`{wanted}` names several values. Choose one of {listed}."
        )));
    }
    let likeness = |name: &str| {
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &wanted.to_lowercase())
    };
    let mut near = Vec::from_iter(all.iter().map(|it| it.1.short.clone()).chain(apart(&suspects)));
    near.sort();
    near.dedup();
    near.retain(|name| likeness(name) >= 0.6);
    near.sort_by(|a, b| likeness(b).total_cmp(&likeness(a)));
    let advice = match (near.is_empty(), suspects.is_empty()) {
        (false, _) => format!("Did you mean {}?", list(near)),
        (true, false) => format!("Try {}.", list(apart(&suspects))),
        (true, true) => {
            "Name a constant, a variable, a parameter or a keyword argument.".to_owned()
        }
    };
    Err(UnknownName(format!(
        "No value in the files that the program ran is named `{wanted}`. {advice}"
    )))
}

/// Tells what speaks against a value being the one that is in effect, the weightiest first.
fn doubts(analysis: &Analysis, id: ExpressionId, name: &Name) -> [bool; 4] {
    let Analysis { program, calls, reach, sources, .. } = analysis;
    let is_overridden = program.code.scopes.iter().enumerate().any(|(function, scope)| {
        let index = scope.parameters.iter().position(|it| it.default == Some(id));
        index.is_some_and(|index| {
            !calls.given(ScopeId(function), index, &[], None).iter().any(|it| it.0 == id)
        })
    });
    // `block=block` and `block = min(block, n)` only hand on a value of the same name.
    let hands_on = program.inwards(id).into_iter().any(|it| {
        matches!(program.form(it), Form::Name(own) | Form::Attribute(_, own) if *own == name.short)
    });
    let is_used = sources.contains_key(&id);
    [is_overridden, !is_used && !reach.relevant.contains(&id), hands_on, !is_used]
}

fn list(names: Vec<String>) -> String {
    let mut listed = Vec::from_iter(names.iter().take(MOST_LISTED).map(|name| format!("`{name}`")));
    if names.len() > MOST_LISTED {
        listed.push(format!("{} more", names.len() - MOST_LISTED));
    }
    match listed.split_last() {
        Some((last, first @ [_, ..])) => format!("{} or {last}", first.join(", ")),
        _ => listed.concat(),
    }
}
