//! Tells a real call stack from one that JAX's lowering cache has added another use's frames to.

use std::ops::Range;

use crate::{Function, Text};

/// Calls into these never lead to the user's own code, unless they are given a function.
const LIBRARIES: [&str; 7] = ["jax", "jnp", "lax", "np", "pl", "pltpu", "math"];

impl Text {
    /// Whether the expression at `extent` can be a call that reaches `inner`, the function that the
    /// next frame is in, where that is known.
    pub fn can_call(&self, extent: &Range<(u32, u32)>, inner: Option<&Function>) -> bool {
        let syntax = self.syntax();
        let own = syntax.function_around(extent.start.0);
        if !syntax.calls.contains(&extent.end) {
            return false;
        }
        let Some(inner) = inner else { return true };
        let lines = (extent.start.0..=extent.end.0).filter_map(|line| self.line(line));
        let text: String = lines.collect::<Vec<_>>().join(" ");
        let call = text.get(extent.start.1 as usize..).unwrap_or_default();
        let mut words = call.split(|c: char| !c.is_alphanumeric() && c != '_');
        let is_library = words.clone().next().is_some_and(|root| LIBRARIES.contains(&root));
        let is_given = words.any(|word| word == inner.name() || word == "lambda");
        is_given || !(is_library || own.is_some_and(|own| std::ptr::eq(own, inner)))
    }
}

#[cfg(test)]
mod tests {
    use crate::Text;

    #[test]
    fn only_a_call_of_the_users_own_code_leads_further_in() {
        let text = Text::new(
            "def helper(x):\n  return jnp.exp(x)\ndef kernel(r):\n  a = r[...]\n  b = jnp.exp(a)\n  c = helper(a)\n",
        );
        let leads = |line, end, inner| {
            text.can_call(&((line, 6)..(line, end)), text.syntax().function_around(inner))
        };
        assert_eq!(
            [leads(4, 12, 2), leads(5, 16, 2), leads(6, 15, 2), leads(6, 15, 4)],
            [false, false, true, false]
        );
    }
}
