//! The one place that hides secrets and disarms text before it is shown or stored.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashSet},
    fmt,
    ops::Range,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, value::RawValue};

use super::{
    address, json,
    reading::{Reading, find_in_base64},
    text,
    tree::Node,
};

/// What stands in for a secret.
pub(super) const HIDDEN: &str = "(sensitive)";
pub(super) const UNKNOWN: &str = "(known after apply)";

/// A shorter secret is hidden only where it is a whole value: "1" would otherwise shred all text.
const AS_WORD_FROM: usize = 4;
/// A shorter secret is not looked for inside a word.
const ANYWHERE_FROM: usize = 6;

/// The secret values met so far in a run. Clones share them.
///
/// Booleans, nulls and empty strings are hidden only where they are marked: by value they are
/// everywhere, and hiding them all would tell which one the secret is.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Known>>);

#[derive(Default)]
struct Known {
    values: HashSet<String>,
    /// Spellings that no searcher covers yet.
    pending: Vec<String>,
    /// Each at least twice the size of the next, so that learning and masking can alternate cheaply.
    searchers: Vec<Searcher>,
}

struct Searcher {
    spellings: Vec<String>,
    /// `None` if there is too much to search for; then every text is taken for a secret.
    automaton: Option<AhoCorasick>,
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secrets(..)")
    }
}

impl Secrets {
    /// Learns every leaf of a sensitive value.
    pub fn learn(&self, value: &Value) {
        self.learn_marks(&Node::Secret(Box::new(Node::plain(value.clone()))));
    }

    /// Learns what a state instance's `sensitive_attributes` mark.
    pub fn learn_stored(&self, attributes: &RawValue, sensitive_attributes: &RawValue) {
        let paths = json::parse(sensitive_attributes.get());
        if paths.as_array().is_some_and(|paths| !paths.is_empty()) {
            self.learn_marks(&Node::stored(json::parse(attributes.get()), &paths));
        }
    }

    /// Learns what a plan's mask marks, parsing only the attributes that it names.
    pub(super) fn learn_masked(&self, value: &str, mask: &str) {
        let learn = |value, mask| self.learn_marks(&Node::planned(json::parse(value), &Value::Null, mask));
        let mask = json::parse_mask(mask);
        if !json::marks_any(&mask) {
            return;
        }
        match mask.is_object().then(|| json::fields(value)).flatten() {
            Some(attributes) => attributes
                .iter()
                .filter(|(name, _)| json::marks_any(&mask[name]))
                .for_each(|(name, attribute)| learn(attribute.get(), &mask[name])),
            None => learn(value, &mask),
        }
    }

    pub(super) fn learn_marks(&self, node: &Node) {
        let mut leaves = BTreeSet::new();
        node.secret_leaves(false, &mut leaves);
        if leaves.is_empty() {
            return;
        }
        let mut known = self.write();
        while let Some(leaf) = leaves.pop_first() {
            if leaf.trim().is_empty() || known.values.contains(&leaf) {
                continue;
            }
            // A reader that lost the mark may take a secret document apart.
            if let Some(document) = json::embedded(&leaf) {
                Node::plain(document).secret_leaves(true, &mut leaves);
            }
            known.pending.extend(spellings(&leaf));
            known.values.insert(leaf);
        }
    }

    /// Text that is safe to show: known secrets hidden, also inside a longer string, and no
    /// escape sequence or control character but the newline.
    pub fn mask(&self, text: &str) -> String {
        text::disarm(&self.conceal(text))
    }

    /// An address that is safe to show. Only its instance keys can hold a value, so a block that
    /// happens to be named like a secret keeps its name.
    pub fn mask_address(&self, address: &str) -> String {
        let masked = address::rewrite_keys(address, |key| match key.starts_with("[\"") {
            true => self.conceal(key).into_owned(),
            false => key.to_owned(),
        });
        text::spell_out(&masked).into_owned()
    }

    pub fn is_in(&self, text: &str) -> bool {
        !self.find(text).is_empty()
    }

    /// The value with every known secret hidden.
    pub fn mask_value(&self, value: &Value) -> Value {
        self.mask_node(&Node::plain(value.clone()))
    }

    pub(super) fn mask_node(&self, node: &Node) -> Value {
        match node {
            _ if node.is_null() => Value::Null,
            Node::Null => Value::Null,
            Node::Bool(flag) => Value::Bool(*flag),
            Node::Number(number) if self.find(number.as_str()).is_empty() => Value::Number(number.clone()),
            Node::Number(_) | Node::Secret(_) => HIDDEN.into(),
            Node::Text(text) => self.mask(text).into(),
            Node::Unknown => UNKNOWN.into(),
            Node::List(elements) => elements.iter().map(|element| self.mask_node(element)).collect(),
            Node::Map(fields) => {
                let mut masked = serde_json::Map::new();
                for (key, field) in fields {
                    let mut shown = text::disarm(&self.conceal_key(key));
                    if masked.contains_key(&shown) {
                        shown = format!("{shown} {}", masked.len());
                    }
                    masked.insert(shown, self.mask_node(field));
                }
                masked.into()
            }
        }
    }

    /// The text with its secrets hidden, and not yet disarmed.
    pub(super) fn conceal<'t>(&self, text: &'t str) -> Cow<'t, str> {
        replace(text, &self.find(text))
    }

    /// Keys are mostly names from a schema, which only a short secret would equal by chance.
    pub(super) fn conceal_key<'t>(&self, key: &'t str) -> Cow<'t, str> {
        if key.len() < AS_WORD_FROM { key.into() } else { self.conceal(key) }
    }

    /// Where the text holds a secret: in order, and apart from each other.
    pub(super) fn find(&self, text: &str) -> Vec<Range<usize>> {
        let known = self.ready();
        if known.values.is_empty() {
            return Vec::new();
        }
        let mut found = known.find(text);
        // Escape sequences in the middle of a secret do not keep it from being read.
        if let Some(visible) = Reading::visible(text) {
            found.extend(known.find(&visible.text).into_iter().map(|range| visible.origin(range)));
        }
        found.sort_unstable_by_key(|range| range.start);
        found.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        found
    }

    fn ready(&self) -> RwLockReadGuard<'_, Known> {
        let known = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if known.pending.is_empty() {
            return known;
        }
        drop(known);
        let mut known = self.write();
        known.absorb_pending();
        RwLockWriteGuard::downgrade(known)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Known> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Known {
    fn absorb_pending(&mut self) {
        let mut spellings = std::mem::take(&mut self.pending);
        if spellings.is_empty() {
            return;
        }
        while let Some(smaller) = self.searchers.pop_if(|last| last.spellings.len() < 2 * spellings.len()) {
            spellings.extend(smaller.spellings);
        }
        spellings.sort_unstable();
        spellings.dedup();
        let mut builder = AhoCorasick::builder();
        let automaton =
            builder.kind(Some(AhoCorasickKind::ContiguousNFA)).ascii_case_insensitive(true).build(&spellings);
        self.searchers.push(Searcher { automaton: automaton.ok(), spellings });
    }

    fn find(&self, text: &str) -> Vec<Range<usize>> {
        let mut found = self.find_unescaped(text);
        if let Some(unescaped) = Reading::unescaped(text) {
            found.extend(self.find_unescaped(&unescaped.text).into_iter().map(|range| unescaped.origin(range)));
        }
        found
    }

    fn find_unescaped(&self, text: &str) -> Vec<Range<usize>> {
        let blind = self.searchers.iter().any(|searcher| searcher.automaton.is_none());
        if !text.is_empty() && (blind || self.values.contains(text)) {
            return std::iter::once(0..text.len()).collect();
        }
        let is_long = |hit: &Range<usize>| hit.len() >= ANYWHERE_FROM;
        let in_word = |beside: Option<char>| beside.is_some_and(char::is_alphanumeric);
        let plain = self.hits(text.as_bytes()).filter(|hit| {
            is_long(hit) || !(in_word(text[..hit.start].chars().next_back()) || in_word(text[hit.end..].chars().next()))
        });
        plain.chain(find_in_base64(text, ANYWHERE_FROM, |bytes| self.hits(bytes).filter(is_long).collect())).collect()
    }

    fn hits(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let automata = self.searchers.iter().filter_map(|searcher| searcher.automaton.as_ref());
        automata.flat_map(move |automaton| automaton.find_overlapping_iter(bytes)).map(|hit| hit.range())
    }
}

/// The text with each of these ranges hidden.
pub(super) fn replace<'t>(text: &'t str, secrets: &[Range<usize>]) -> Cow<'t, str> {
    if secrets.is_empty() {
        return text.into();
    }
    let mut concealed = String::new();
    let mut from = 0;
    for secret in secrets {
        concealed.push_str(&text[from..secret.start]);
        concealed.push_str(HIDDEN);
        from = secret.end;
    }
    (concealed + &text[from..]).into()
}

/// How a secret can turn up: as it is, line by line, and quoted for JSON, HCL or a shell.
fn spellings(secret: &str) -> BTreeSet<String> {
    let secret = secret.trim();
    let mut spellings = BTreeSet::new();
    if secret.len() < AS_WORD_FROM || matches!(secret, "true" | "false" | "null") {
        return spellings;
    }
    spellings.insert(secret.to_owned());
    // Too short to be looked for in decoded text.
    if secret.len() < ANYWHERE_FROM {
        spellings.insert(BASE64_STANDARD.encode(secret));
    }
    if secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return spellings;
    }
    let lines = secret.lines().map(str::trim).filter(|line| line.contains(char::is_alphanumeric));
    for piece in lines.chain([secret]) {
        for once in json::escaped(piece) {
            spellings.extend(json::escaped(&once));
            spellings.insert(once.replace("${", "$${").replace("%{", "%%{"));
            spellings.insert(once);
        }
        spellings.extend([piece.to_owned(), piece.replace('\'', r"'\''"), text::disarm(piece)]);
    }
    // What is left of a URL's query once its `%` escapes are undone.
    spellings.insert(secret.replace(' ', "+"));
    if !secret.contains('\n') {
        spellings.extend(json::escaped_further(secret));
    }
    spellings.retain(|spelling| spelling.len() >= AS_WORD_FROM);
    spellings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn knowing(value: Value) -> Secrets {
        let secrets = Secrets::default();
        secrets.learn(&value);
        secrets
    }

    #[test]
    fn hides_a_secret_however_it_is_spelt() {
        let secrets = knowing(json!({"password": "a\"b<c>'d${e}", "key": "first line\n  second line\n"}));
        for spelling in [
            "a\"b<c>'d${e}",
            r#"a\"b<c>'d${e}"#,
            r#"a\"b\u003cc\u003e'd${e}"#,
            r#"a\\\"b\\u003cc\\u003e'd${e}"#,
            r#"a\"b<c>'d$${e}"#,
            r#"a"b<c>'\''d${e}"#,
            "a%22b%3Cc%3E%27d%24%7Be%7D",
            "second line",
            "SECOND Line",
            r"first line\n  second line",
        ] {
            assert_eq!(secrets.mask(&format!("x{spelling}y")), "x(sensitive)y", "{spelling}");
        }
    }

    #[test]
    fn hides_a_secret_whoever_escaped_it() {
        let secrets = knowing(json!(["a b+c~d*é/f", "one line\nand another"]));
        for spelling in [
            "a+b%2Bc~d%2A%C3%A9%2Ff",
            "a%20b%2bc%7ed*%c3%a9/f",
            "one+line%0Aand+another",
            r"a b+c~d*\u00e9/f",
            r"a b+c~d*\u00e9\/f",
        ] {
            assert_eq!(secrets.mask(&format!("100%: é{spelling}%")), "100%: é(sensitive)%", "{spelling}");
        }
    }

    #[test]
    fn hides_a_secret_in_base64() {
        let secrets = knowing(json!(["hunter2?>~", "root"]));
        for (encoded, masked) in [
            ("aHVudGVyMj8+fg==", HIDDEN),
            ("é aHVudGVyMj8-fg.", "é (sensitive)."),
            ("?key=aHVudGVyMj8%2Bfg%3D%3D&b", "?key=(sensitive)&b"),
            ("aHVudGVy\r\nMj8+fg==\n", "(sensitive)\n"),
            ("Basic cm9vdA==", "Basic (sensitive)"),
            ("bm8gc2VjcmV0IGhlcmU=", "bm8gc2VjcmV0IGhlcmU="),
        ] {
            assert_eq!(secrets.mask(encoded), masked, "{encoded}");
        }
    }

    #[test]
    fn hides_a_compressed_value_that_holds_a_secret() {
        let packed = |text: &str| {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            std::io::Write::write_all(&mut packer, text.repeat(20).as_bytes()).unwrap();
            format!("user_data: {}.", BASE64_STANDARD.encode(packer.finish().unwrap()))
        };
        let secrets = knowing(json!("hunter22"));
        assert_eq!(secrets.mask(&packed("password=hunter22\n")), "user_data: (sensitive).");
        assert_eq!(secrets.mask(&packed("echo hello\n")), packed("echo hello\n"));
    }

    #[test]
    fn hides_every_bit_of_a_secret_inside_a_larger_base64_value() {
        let secrets = knowing(json!(["hunter22", "HUNTER##"]));
        for (path, before, after) in (0..64).map(|n| (&"/a/b"[..n % 4], &"user:"[..n / 4 % 4], &"@host"[..n / 16])) {
            let shown =
                |secret| secrets.mask(&format!("{path}{}", BASE64_STANDARD.encode(format!("{before}{secret}{after}"))));
            assert!(shown("hunter22").starts_with(path));
            assert_eq!(shown("hunter22"), shown("HUNTER##"), "{path} {before} {after}");
        }
    }

    #[test]
    fn escape_sequences_do_not_shelter_a_secret() {
        let secrets = knowing(json!("hunter2é!"));
        assert_eq!(secrets.mask("is hun\x1b[1mter\u{200b}2é\r!."), "is (sensitive).");
        assert!(!secrets.mask("\x1bhunter2é!").contains("ter2"));
    }

    #[test]
    fn overlapping_secrets_leave_no_remainder() {
        assert_eq!(knowing(json!(["abcdefgh", "efghijkl"])).mask("-abcdefghijkl-"), "-(sensitive)-");
    }

    #[test]
    fn short_secrets_do_not_shred_text() {
        let secrets = knowing(json!([1, "ab", "root", true, "", "true"]));
        assert_eq!(secrets.mask("1 tab of 10, chroot as root, true"), "1 tab of 10, chroot as (sensitive), true");
        assert_eq!(
            secrets.mask_value(&json!({"ab": [1, 10, "ab", true, ""]})),
            json!({"ab": [HIDDEN, 10, HIDDEN, true, ""]})
        );
    }

    #[test]
    fn learns_the_parts_of_a_secret_document() {
        assert_eq!(knowing(json!(r#"{"password":"hunter22"}"#)).mask("a hunter22"), "a (sensitive)");
    }

    #[test]
    fn an_address_keeps_its_names() {
        let secrets = knowing(json!("postgres"));
        assert_eq!(secrets.mask_address(r#"db.postgres["postgres"]"#), r#"db.postgres["(sensitive)"]"#);
    }

    #[test]
    fn learning_and_masking_can_alternate() {
        let secrets = Secrets::default();
        for n in 0..2000 {
            secrets.learn(&json!(format!("secret-{n}-end")));
            assert_eq!(secrets.mask(&format!("<secret-{}-end secret-{n}-end>", n / 2)), "<(sensitive) (sensitive)>");
        }
        assert!(secrets.ready().searchers.len() <= 12);
    }
}
