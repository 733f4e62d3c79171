//! Finds the measurements of a predicted kernel among the loaded profiles, or the other way round.

use cyclelens_model::Agreement;

use crate::catalog::Catalog;
use crate::entry::Entry;

/// Compares `entry` with the newest profile that fits it. If none does, says why the newest does not.
pub(crate) fn of(catalog: &Catalog, entry: &Entry) -> Vec<Agreement> {
    let (own, kernel) = (&entry.loaded.profile, entry.kernel());
    let mut refusal = None;
    for other in catalog.profiles_in(&entry.loaded.root) {
        let other = &other.profile;
        let found = match kernel.pallas_call {
            Some(call) => Vec::from_iter(own.against_predictions(call, other)),
            None => own.against_trace(kernel, other),
        };
        let (compared, refused): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|it| matches!(it, Agreement::Compared(_)));
        if !compared.is_empty() {
            return compared;
        }
        refusal = refusal.or(refused.into_iter().next());
    }
    Vec::from_iter(refusal)
}
