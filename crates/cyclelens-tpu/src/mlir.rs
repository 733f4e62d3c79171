//! Listings of a kernel's Mosaic MLIR and of its HLO.
//!
//! MLIR text ends each op with `loc(#loc7)`, and defines the aliases elsewhere in terms of each
//! other: `#loc7 = loc(callsite(#loc5 at #loc6))`, `#loc5 = loc("k.py":15:12 to :49)`.

use cyclelens_model::{Listing, Place, Row};
use rustc_hash::FxHashMap;

use crate::bundles::{leading_number, unescape};

/// Pieces of one location that are followed. Real ones have a few for each frame.
const MOST_PIECES: usize = 1024;

/// The ops of a module, each with the stack that its location stands for.
pub fn mlir_listing(mlir: &str) -> Listing {
    let (definitions, ops): (Vec<&str>, Vec<&str>) =
        mlir.lines().partition(|line| line.starts_with("#loc"));
    let aliases: FxHashMap<&str, &str> =
        definitions.into_iter().filter_map(|line| line.split_once(" = ")).collect();
    let row = |line: &str| {
        let (text, last) = without_locations(line);
        Row { text, stack: last.map_or(Vec::new(), |location| stack(location, &aliases)) }
    };
    Listing { rows: ops.into_iter().map(row).collect() }
}

/// The HLO, with the custom call's encoded body replaced by the module that it encodes.
pub fn hlo_listing(hlo: &str, mlir: &str, launch: &[Place]) -> Listing {
    let mut rows = Vec::new();
    // A kernel's metadata breaks its call over several lines.
    for line in
        hlo.replace("kernel_metadata={\n", "kernel_metadata={").replace("\"\n}}", "\"}}").lines()
    {
        let Some((call, config)) =
            line.split_once(", backend_config=").filter(|_| line.contains("\"tpu_custom_call\""))
        else {
            rows.push(Row::plain(line));
            continue;
        };
        let (call, attributes) = call.split_once(", custom_call_target=").unwrap_or((call, ""));
        rows.push(Row { text: format!("{call},"), stack: launch.to_vec() });
        rows.push(Row::plain(format!("      custom_call_target={attributes},")));
        let encoded = config
            .split_once("\"body\":\"")
            .and_then(|(before, rest)| Some((before, rest.split_once('"')?.1)));
        let (before, after) = encoded.unwrap_or((config, ""));
        rows.push(Row::plain(format!("      backend_config={before}\"body\":")));
        rows.extend(
            mlir_listing(mlir)
                .rows
                .into_iter()
                .map(|row| Row { text: format!("        {}", row.text), ..row }),
        );
        rows.push(Row::plain(format!("      {after}")));
    }
    Listing { rows }
}

/// The line without its `loc(…)`s, and the inside of the one that ends it.
fn without_locations(line: &str) -> (String, Option<&str>) {
    let (mut text, mut rest, mut last) = (String::new(), line, None);
    while let Some((before, location)) = rest.split_once(" loc(") {
        text.push_str(before);
        let (mut depth, mut is_quoted) = (1, false);
        let closes = |c: char| {
            is_quoted ^= c == '"';
            depth += i32::from(c == '(' && !is_quoted) - i32::from(c == ')' && !is_quoted);
            depth == 0
        };
        let (inside, after) = location.split_once(closes).unwrap_or((location, ""));
        (rest, last) = (after, Some(inside).filter(|_| after.is_empty()));
    }
    (text + rest, last)
}

/// The file locations in `location`, in order, which is innermost first.
fn stack<'a>(location: &'a str, aliases: &FxHashMap<&'a str, &'a str>) -> Vec<Place> {
    let mut places = Vec::new();
    let mut pending = vec![location];
    for _ in 0..MOST_PIECES {
        let Some(text) = pending.pop() else { break };
        let Some(at) = text.find(['"', '#']) else { continue };
        if let Some((quoted, rest)) =
            text[at..].strip_prefix('"').and_then(|rest| rest.split_once('"'))
        {
            let line = rest.strip_prefix(':').and_then(leading_number);
            places.extend(line.map(|line| Place { file: unescape(quoted), line }));
            pending.push(rest);
        } else {
            let length = text[at + 1..].bytes().take_while(u8::is_ascii_alphanumeric).count();
            let (alias, rest) = text[at..].split_at(length + 1);
            pending.push(rest);
            pending.extend(aliases.get(alias));
        }
    }
    places
}

#[cfg(test)]
mod tests {
    #[test]
    fn aliases_resolve_to_stacks_and_cycles_end() {
        let text = "#loc1 = loc(\"a (1).py\":3:1 to :9)\n%0 = op(%a: i32 loc(#loc1)) loc(#loc3)\nop loc(#loc4)\n\
                    #loc2 = loc(\"f\"(#loc1))\n#loc3 = loc(callsite(#loc2 at \"b.py\":7:0))\n#loc4 = loc(#loc4)";
        let rows = super::mlir_listing(text).rows;
        let stack: Vec<_> =
            rows[0].stack.iter().map(|place| (place.file.as_str(), place.line)).collect();
        assert_eq!(
            (rows[0].text.as_str(), stack),
            ("%0 = op(%a: i32)", vec![("a (1).py", 3), ("b.py", 7)])
        );
        assert!(rows[1].stack.is_empty());
    }
}
