//! Matches a path from another machine to the files of this one.

fn components(path: &str) -> impl Iterator<Item = &str> {
    path.rsplit(['/', '\\']).filter(|part| !part.is_empty())
}

/// The candidates that end in most of `recorded`'s components, at least its file name.
pub fn best_matches<'a>(recorded: &str, candidates: &[&'a str]) -> Vec<&'a str> {
    let shared = |candidate: &str| {
        components(recorded).zip(components(candidate)).take_while(|(a, b)| a == b).count()
    };
    let most = candidates.iter().map(|candidate| shared(candidate)).max().unwrap_or(0).max(1);
    candidates.iter().copied().filter(|candidate| shared(candidate) == most).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_suffix_wins_and_ties_are_kept() {
        let files = ["/w/a/ops/k.py", "/w/b/ops/k.py", "/w/k.py", "/w/other.py"];
        assert_eq!(super::best_matches(r"C:\src\b\ops\k.py", &files), ["/w/b/ops/k.py"]);
        assert_eq!(super::best_matches("/x/ops/k.py", &files), files[..2]);
        assert!(super::best_matches("/x/none.py", &files).is_empty());
    }
}
