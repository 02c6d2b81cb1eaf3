//! The conversions that the binaries make when values must share one type.

use std::collections::BTreeMap;

use super::value::Value;

/// Numbers and booleans become text where text stands in the same place.
pub fn unify(values: &[Value]) -> Vec<Value> {
    if values.iter().any(|value| matches!(value, Value::Text(_))) {
        return values.iter().map(|value| value.text().map_or_else(|_| value.clone(), Value::Text)).collect();
    }
    let parts: Vec<_> = values.iter().map(|value| value.pairs().unwrap_or_default()).collect();
    let mut shapes = values.iter().zip(&parts).filter(|(value, _)| !matches!(value, Value::Null | Value::Unknown));
    let first = shapes.next().map(|(_, first)| first).into_iter().flatten().map(|(key, _)| key);
    // Objects with the same attributes stay objects, and tuples of one length stay tuples.
    let is_alike = shapes.all(|(_, other)| other.iter().map(|(key, _)| key).eq(first.clone()));
    let place = |key: &Value| is_alike.then(|| key.clone());
    let mut places = BTreeMap::<_, Vec<Value>>::new();
    parts.iter().flatten().for_each(|(key, part)| places.entry(place(key)).or_default().push(part.clone()));
    let mut unified: BTreeMap<_, _> = places.into_iter().map(|(place, all)| (place, unify(&all).into_iter())).collect();
    let rebuild = |(value, parts): (&Value, &Vec<(Value, Value)>)| {
        let parts = parts.iter().filter_map(|(key, _)| unified.get_mut(&place(key))?.next());
        with_parts(value, parts.collect())
    };
    values.iter().zip(&parts).map(rebuild).collect()
}

/// A collection whose elements have one type.
pub fn uniform(collection: &Value) -> Value {
    let parts: Vec<_> = collection.pairs().into_iter().flatten().map(|(_, part)| part).collect();
    with_parts(collection, unify(&parts))
}

fn with_parts(value: &Value, parts: Vec<Value>) -> Value {
    match value {
        Value::List(_) => Value::list(parts),
        Value::Set(_) => Value::list(parts).to_set().unwrap_or(Value::Unknown),
        Value::Map(entries) => Value::map(entries.keys().cloned().zip(parts)),
        _ => value.clone(),
    }
}
