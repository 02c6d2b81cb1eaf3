//! Characters that act on a terminal instead of being read.

/// Control characters, and the invisible ones that reorder or break up what is read.
pub fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}')
        || matches!(c, '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// Shows where an unsafe character stood, for names that would otherwise pass for another.
pub fn mark_unsafe(text: &str) -> String {
    text.replace(is_unsafe, "\u{fffd}")
}
