//! Compares paths, which may be from different machines.

/// Splits a path at either separator, and resolves `.` and `..` by their spelling.
pub fn path_parts(path: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    for part in path.split(['/', '\\']) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts
}

/// Counts the components that both paths end in.
pub fn shared_ending(a: &str, b: &str) -> usize {
    let (a, b) = (path_parts(a), path_parts(b));
    a.iter().rev().zip(b.iter().rev()).take_while(|(a, b)| a == b).count()
}

/// The candidates that end in most of `recorded`'s components, at least its file name.
pub fn best_matches<'a>(recorded: &str, candidates: &[&'a str]) -> Vec<&'a str> {
    let shared = |candidate: &str| shared_ending(recorded, candidate);
    let most = candidates.iter().map(|candidate| shared(candidate)).max().unwrap_or(0).max(1);
    candidates.iter().copied().filter(|candidate| shared(candidate) == most).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_longest_suffix_wins_and_ties_are_kept() {
        let files = ["/w/a/ops/k.py", "/w/b/ops/k.py", "/w/k.py", "/w/other.py"];
        assert_eq!(super::best_matches(r"C:\src\b\ops\k.py", &files), ["/w/b/ops/k.py"]);
        assert_eq!(super::best_matches("/x/b/tests/../ops/./k.py", &files), ["/w/b/ops/k.py"]);
        assert_eq!(super::best_matches("/x/ops/k.py", &files), files[..2]);
        assert!(super::best_matches("/x/none.py", &files).is_empty());
    }
}
