//! The two sides of a change, kept unparsed until someone looks.

use std::{fmt, sync::Arc};

use serde_json::{Value, value::RawValue};

use super::{
    DiffLine, Secrets, Unchanged,
    diff::{Differ, Forces},
    json::Json,
    tree::Node,
};

/// A change as the plan spells it.
#[derive(Default)]
pub(super) struct Sides {
    pub before: Json,
    pub after: Json,
    pub after_unknown: Json,
    pub before_sensitive: Json,
    pub after_sensitive: Json,
    pub replace_paths: Json,
}

impl Sides {
    pub fn teach(&self, secrets: &Secrets) {
        secrets.learn_masked(self.before.text(), self.before_sensitive.text());
        secrets.learn_masked(self.after.text(), self.after_sensitive.text());
    }

    fn before(&self) -> Node {
        Node::planned(self.before.parse(), &Value::Null, &self.before_sensitive.mask())
    }

    fn after(&self) -> Node {
        Node::planned(self.after.parse(), &self.after_unknown.mask(), &self.after_sensitive.mask())
    }
}

#[derive(Clone, Default)]
enum Content {
    #[default]
    Nothing,
    Resource(Arc<Sides>),
    Output(Arc<Sides>),
    StoredResource {
        attributes: Json,
        sensitive_paths: Json,
    },
    StoredOutput {
        value: Json,
        sensitive: bool,
    },
}

/// The values of a change or of a stored object. They can only be read masked.
#[derive(Clone, Default)]
pub struct Values {
    content: Content,
    secrets: Secrets,
}

impl fmt::Debug for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Values(..)")
    }
}

impl Values {
    pub(super) fn of_resource(sides: Arc<Sides>, secrets: &Secrets) -> Self {
        Self { content: Content::Resource(sides), secrets: secrets.clone() }
    }

    pub(super) fn of_output(sides: Arc<Sides>, secrets: &Secrets) -> Self {
        Self { content: Content::Output(sides), secrets: secrets.clone() }
    }

    /// A change between two objects of attributes, or two values of an output. Null is an absent side.
    pub fn between(before: &Value, after: &Value) -> Self {
        Self::from_change(&serde_json::json!({"before": before, "after": after}), &Secrets::default())
    }

    /// From an object shaped like a plan's `change`: any of `before`, `after`, `after_unknown`,
    /// `before_sensitive`, `after_sensitive` and `replace_paths`.
    pub fn from_change(change: &Value, secrets: &Secrets) -> Self {
        let sides = Sides {
            before: Json::of(&change["before"]),
            after: Json::of(&change["after"]),
            after_unknown: Json::of(&change["after_unknown"]),
            before_sensitive: Json::of(&change["before_sensitive"]),
            after_sensitive: Json::of(&change["after_sensitive"]),
            replace_paths: Json::of(&change["replace_paths"]),
        };
        sides.teach(secrets);
        Self::of_resource(Arc::new(sides), secrets)
    }

    /// A state instance's `attributes` and `sensitive_attributes`.
    pub fn stored(attributes: &RawValue, sensitive_attributes: Option<&RawValue>, secrets: &Secrets) -> Self {
        let sensitive_paths = sensitive_attributes.map_or_default(Json::copy);
        let content = Content::StoredResource { attributes: Json::copy(attributes), sensitive_paths };
        Self { content, secrets: secrets.clone() }
    }

    pub fn stored_output(value: &RawValue, sensitive: bool, secrets: &Secrets) -> Self {
        Self { content: Content::StoredOutput { value: Json::copy(value), sensitive }, secrets: secrets.clone() }
    }

    /// The masked diff. Costs time in proportion to the values, so ask only for what is shown.
    /// An output's value has an empty key, and nothing of a stored value is folded.
    pub fn diff(&self, unchanged: Unchanged) -> Vec<DiffLine> {
        let after = self.after();
        let differ = |unchanged| Differ::new(&self.secrets, unchanged);
        match &self.content {
            Content::Nothing => Vec::new(),
            Content::Resource(sides) => {
                differ(unchanged).resource(&sides.before(), &after, &Forces::new(&sides.replace_paths.parse()))
            }
            Content::Output(sides) => differ(unchanged).output(&sides.before(), &after),
            Content::StoredResource { .. } => differ(Unchanged::Shown).resource(&after, &after, &Forces::default()),
            Content::StoredOutput { .. } => differ(Unchanged::Shown).output(&after, &after),
        }
    }

    /// The value as it is, or will be, with secrets and unknowns replaced by strings that say so.
    pub fn masked_after(&self) -> Value {
        self.secrets.mask_node(&self.after())
    }

    fn after(&self) -> Node {
        let stored = match &self.content {
            Content::Nothing => return Node::Null,
            Content::Resource(sides) | Content::Output(sides) => return sides.after(),
            Content::StoredResource { attributes, sensitive_paths } => {
                Node::stored(attributes.parse(), &sensitive_paths.parse())
            }
            Content::StoredOutput { value, sensitive } => {
                Node::planned(value.parse(), &Value::Null, &Value::Bool(*sensitive))
            }
        };
        // Providers copy a sensitive attribute into others without its mark.
        self.secrets.learn_marks(&stored);
        stored
    }
}
