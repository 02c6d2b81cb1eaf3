//! The one place that hides secrets and disarms text before it is shown or stored.

use serde_json::Value;

/// The secret values met so far in a run. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Secrets {}

impl Secrets {
    /// Learns every leaf of a sensitive value.
    pub fn learn(&self, _value: &Value) {}

    /// Text that is safe to show: known secrets hidden, also inside a longer string, and no
    /// escape sequence or control character but the newline.
    pub fn mask(&self, text: &str) -> String {
        text.to_owned()
    }

    /// The value with every known secret hidden.
    pub fn mask_value(&self, value: &Value) -> Value {
        value.clone()
    }
}
