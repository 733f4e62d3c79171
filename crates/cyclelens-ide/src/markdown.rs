//! Keeps users' text from being read as Markdown.

/// For running text.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if "\\`*_[]<>&|~$#!".contains(character) {
            escaped.push('\\');
        }
        escaped.push(if character.is_control() { ' ' } else { character });
    }
    escaped
}

/// A code span, with a fence that `text` cannot close.
pub fn code(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, padding) = ("`".repeat(longest_run + 1), if longest_run > 0 { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A message of ours, whose backticks quote names.
pub fn message(text: &str) -> String {
    let part = |(index, part): (usize, &str)| {
        if index % 2 == 1 && !part.is_empty() { code(part) } else { escape(part) }
    };
    text.split('`').enumerate().map(part).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_stays_text() {
        assert_eq!(super::escape("[a](b) <i>\n*"), r"\[a\](b) \<i\> \*");
        assert_eq!(super::code("a`` <b>"), "``` a`` <b> ```");
        assert_eq!(super::message("`x_ref` in a_b.py"), r"`x_ref` in a\_b.py");
    }
}
