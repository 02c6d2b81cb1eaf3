//! Addresses in the composed root, where member N is `module.mN` and its output NAME is `mN_NAME`.

use std::ops::Range;

pub fn module_name(n: usize) -> String {
    format!("m{n}")
}

pub fn output_name(n: usize, name: &str) -> String {
    format!("m{n}_{name}")
}

/// The member's number and its own address, which is empty for the member's module itself.
pub fn split(address: &str) -> Option<(usize, &str)> {
    let rest = address.strip_prefix("module.")?;
    let (module, own) = rest.split_once('.').unwrap_or((rest, ""));
    Some((member_number(module)?, own))
}

/// The member's number and its own name for a root output.
pub fn split_output(name: &str) -> Option<(usize, &str)> {
    let (module, own) = name.split_once('_')?;
    Some((member_number(module)?, own))
}

fn member_number(module: &str) -> Option<usize> {
    let digits = module.strip_prefix('m')?;
    let canonical = digits == "0" || digits.starts_with(|first| matches!(first, '1'..='9'));
    digits.parse().ok().filter(|_| canonical)
}

/// The address of the block that declares an instance.
pub fn without_keys(address: &str) -> String {
    rewrite_keys(address, |_| String::new())
}

/// Replaces each instance key, brackets included.
pub(super) fn rewrite_keys(address: &str, rewrite: impl Fn(&str) -> String) -> String {
    let mut rewritten = String::with_capacity(address.len());
    let mut rest = address;
    while let Some(key) = first_key(rest) {
        rewritten.push_str(&rest[..key.start]);
        rewritten.push_str(&rewrite(&rest[key.clone()]));
        rest = &rest[key.end..];
    }
    rewritten + rest
}

fn first_key(address: &str) -> Option<Range<usize>> {
    let start = address.find('[')?;
    let mut quoted = false;
    let mut bytes = address.bytes().enumerate().skip(start);
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' if quoted => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b']' if !quoted => return Some(start..at + 1),
            _ => {}
        }
    }
    Some(start..address.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_only_what_the_composed_root_names() {
        assert_eq!(split("module.m3.a.b"), Some((3, "a.b")));
        assert_eq!(split("module.m3"), Some((3, "")));
        assert_eq!(split("module.m0.module.m1.a.b"), Some((0, "module.m1.a.b")));
        for other in ["a.b", "module.m", "module.m03.a.b", "module.m+3.a.b", "module.m3x.a.b", "module.m3[0].a.b"] {
            assert_eq!(split(other), None, "{other}");
        }
        assert_eq!(split_output(&output_name(12, "vpc_id")), Some((12, "vpc_id")));
        assert_eq!(split_output("main_id"), None);
    }

    #[test]
    fn keys_may_hold_anything() {
        assert_eq!(without_keys(r#"module.a["x.\"]\\"].b.c[0]"#), "module.a.b.c");
        assert_eq!(without_keys(r#"b.c["é]"]"#), "b.c");
        assert_eq!(without_keys(r#"b.c["open"#), "b.c");
    }
}
