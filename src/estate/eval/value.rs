//! What can be known of a value before a plan.

use std::{collections::BTreeMap, rc::Rc};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    /// Known only to the binary. Also stands for numbers that are not small integers.
    Unknown,
    Null,
    Bool(bool),
    Integer(i64),
    Text(Rc<str>),
    List(Rc<[Value]>),
    /// Sorted, with no repeats.
    Set(Rc<[Value]>),
    Map(Rc<BTreeMap<String, Value>>),
}

/// Why an expression has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// We cannot tell what the binary would make of it.
    Unknown,
    /// The binary would report an error, which `try` catches.
    Invalid,
}

pub type Evaluated<T = Value> = Result<T, Halt>;

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().collect())
    }

    pub fn map(entries: impl IntoIterator<Item = (String, Self)>) -> Self {
        Self::Map(Rc::new(entries.into_iter().collect()))
    }

    fn mismatch<T>(&self) -> Evaluated<T> {
        Err(if *self == Self::Unknown { Halt::Unknown } else { Halt::Invalid })
    }

    pub fn text(&self) -> Evaluated<Rc<str>> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Integer(number) => Ok(number.to_string().into()),
            Self::Bool(flag) => Ok(flag.to_string().into()),
            _ => self.mismatch(),
        }
    }

    pub fn integer(&self) -> Evaluated<i64> {
        match self {
            Self::Integer(number) => Ok(*number),
            Self::Text(text) => text.parse().map_err(|_| Halt::Unknown),
            _ => self.mismatch(),
        }
    }

    pub fn boolean(&self) -> Evaluated<bool> {
        match self {
            Self::Bool(flag) => Ok(*flag),
            Self::Text(text) => text.parse().map_err(|_| Halt::Unknown),
            _ => self.mismatch(),
        }
    }

    pub fn items(&self) -> Evaluated<&[Self]> {
        match self {
            Self::List(items) | Self::Set(items) => Ok(items),
            _ => self.mismatch(),
        }
    }

    pub fn entries(&self) -> Evaluated<&BTreeMap<String, Self>> {
        match self {
            Self::Map(entries) => Ok(entries),
            _ => self.mismatch(),
        }
    }

    /// Keys and values, as a `for` goes through them.
    pub fn pairs(&self) -> Evaluated<Vec<(Self, Self)>> {
        Ok(match self {
            Self::List(items) => (0..).map(Self::Integer).zip(items.iter().cloned()).collect(),
            Self::Set(items) => items.iter().map(|item| (item.clone(), item.clone())).collect(),
            _ => self.entries()?.iter().map(|(key, value)| (key.as_str().into(), value.clone())).collect(),
        })
    }

    pub fn index(&self, key: &Self) -> Evaluated {
        match self {
            Self::List(items) => usize::try_from(key.integer()?).ok().and_then(|index| items.get(index)),
            _ => self.entries()?.get(&*key.text()?),
        }
        .cloned()
        .ok_or(Halt::Invalid)
    }

    pub fn to_set(&self) -> Evaluated {
        let mut items = self.known()?.items()?.to_vec();
        items.sort();
        items.dedup();
        Ok(Self::Set(items.into()))
    }

    /// Itself, if no part of it is unknown.
    pub fn known(&self) -> Evaluated<&Self> {
        match self {
            Self::Unknown => return Err(Halt::Unknown),
            Self::List(items) | Self::Set(items) => items.iter().try_for_each(|item| item.known().map(drop))?,
            Self::Map(entries) => entries.values().try_for_each(|value| value.known().map(drop))?,
            _ => {}
        }
        Ok(self)
    }

    /// Takes its size out of `budget`. None if that runs out, or it nests deeper than `depth`.
    pub fn weigh(&self, budget: &mut usize, depth: usize) -> Option<()> {
        *budget = budget.checked_sub(if let Self::Text(text) = self { 1 + text.len() / 8 } else { 1 })?;
        let mut inner = |value: &Self| value.weigh(budget, depth.checked_sub(1)?);
        match self {
            Self::List(items) | Self::Set(items) => items.iter().try_for_each(&mut inner),
            Self::Map(entries) => entries.values().try_for_each(&mut inner),
            _ => Some(()),
        }
    }

    /// None unless wholly known.
    pub fn to_json(&self) -> Option<serde_json::Value> {
        self.known().ok().map(Self::known_parts)
    }

    /// With null for what is unknown.
    pub fn known_parts(&self) -> serde_json::Value {
        match self {
            Self::Unknown | Self::Null => serde_json::Value::Null,
            Self::Bool(flag) => (*flag).into(),
            Self::Integer(number) => (*number).into(),
            Self::Text(text) => (**text).into(),
            Self::List(items) | Self::Set(items) => items.iter().map(Self::known_parts).collect(),
            Self::Map(entries) => entries.iter().map(|(key, value)| (key.clone(), value.known_parts())).collect(),
        }
    }

    pub fn from_json(json: &serde_json::Value) -> Self {
        match json {
            serde_json::Value::Null => Self::Null,
            serde_json::Value::Bool(flag) => Self::Bool(*flag),
            serde_json::Value::Number(number) => number.as_i64().map_or(Self::Unknown, Self::Integer),
            serde_json::Value::String(text) => text.as_str().into(),
            serde_json::Value::Array(items) => Self::list(items.iter().map(Self::from_json)),
            serde_json::Value::Object(entries) => {
                Self::map(entries.iter().map(|(key, value)| (key.clone(), Self::from_json(value))))
            }
        }
    }
}
