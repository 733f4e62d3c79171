//! The values of Python's whole numbers, and of arithmetic on them.

/// Reads an integer literal, such as `1_024` or `0x80`.
pub(super) fn literal(text: &str) -> Option<u64> {
    let digits = text.replace('_', "").to_ascii_lowercase();
    match digits.split_at_checked(2) {
        Some(("0x", rest)) => u64::from_str_radix(rest, 16).ok(),
        Some(("0o", rest)) => u64::from_str_radix(rest, 8).ok(),
        Some(("0b", rest)) => u64::from_str_radix(rest, 2).ok(),
        _ => digits.parse().ok(),
    }
}

/// Returns `None` where the result is negative, no whole number, or too large. A division is
/// left as it is, since the divisor in `grid=(4096 // 256,)` is a block's size.
pub(super) fn fold(left: u64, operator: &str, right: u64) -> Option<u64> {
    match operator {
        "+" => left.checked_add(right),
        "-" => left.checked_sub(right),
        "*" => left.checked_mul(right),
        "%" => left.checked_rem(right),
        "**" => left.checked_pow(right.try_into().ok()?),
        "<<" => left.checked_mul(fold(2, "**", right)?),
        ">>" => left.checked_shr(right.try_into().ok()?),
        _ => None,
    }
}
