use std::path::Path;

use cyclelens_json::Report;
use cyclelens_workspace::Profile;
use serde_json::json;

use super::render;

const MARKUP: &str = r#"<img src='x' onerror="alert(1)">&"#;
const ESCAPED: &str = "&#60;img src=&#39;x&#39; onerror=&#34;alert(1)&#34;&#62;&#38;";

/// A profile that has `text` wherever a user's program or data can put text.
fn profile_with(text: &str, cycles: u64) -> Profile {
    let file = format!("/project/{text}.py");
    let place = json!({ "file": file, "line": 1 });
    let kernel = json!({
        "id": "kernel", "name": text, "variant": text, "target": text, "cycles": cycles,
        "definition": place, "facts": [text], "assumptions": [text], "method": text,
        "lines": [{
            "file": file, "line": 1, "cycles": cycles, "inclusive_cycles": cycles,
            "ops": [text], "source": text,
        }],
        "findings": [{
            "code": "compile-error", "severity": "error", "file": file, "line": 1,
            "message": format!("`{text}` is not {text}"),
        }],
        "scopes": [{ "name": text, "cycles": 1 }],
        "counters": { "values": { text: 1.0 } },
    });
    let op = json!({ "id": "op", "name": text, "detail": "op", "launch": [place] });
    let report = json!({ "schema": 1, "versions": { text: text }, "warnings": [text], "kernels": [kernel, op] });
    let mut profile = Profile::default();
    profile.report = Report::read(report).unwrap();
    profile.texts.insert(file, cyclelens_source::Text::new(text).into());
    profile
}

fn page_with(text: &str) -> String {
    let (now, before) = (profile_with(text, 200), profile_with(text, 100));
    render(&now, Some(&before), Path::new("/project")).unwrap()
}

#[test]
fn markup_stays_text_in_every_part_of_the_page() {
    let plain = page_with("PLAIN");
    for part in [
        "<title>PLAIN",
        "<b class=warning>warning</b> PLAIN",
        "<td>PLAIN.py:1<td><code>PLAIN</code>",
        "<h2>PLAIN <small>PLAIN</small>",
        "<h3>PLAIN.py <small>",
        "</i>PLAIN.py:1</a> <code>PLAIN</code>",
        "<span>PLAIN</span></summary><pre>PLAIN</pre>",
        "<td class=figure>1<td>PLAIN",
        "<td>PLAIN<td>PLAIN.py:1",
    ] {
        assert!(plain.contains(part), "the page has no `{part}`:\n{plain}");
    }
    assert_eq!(page_with(MARKUP), plain.replace("PLAIN", ESCAPED));
}

#[test]
fn a_quoted_name_is_code_and_is_escaped() {
    assert!(page_with(MARKUP).contains(&format!("<code>{ESCAPED}</code> is not {ESCAPED}")));
}

#[test]
fn control_characters_are_replaced_but_tabs_are_kept() {
    let expected = page_with("PLAIN").replace("PLAIN", "a\u{fffd}[2J\u{fffd}\u{fffd}\tb");
    assert_eq!(page_with("a\u{1b}[2J\0\u{9b}\tb"), expected);
}
