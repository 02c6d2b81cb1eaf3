//! The built-in functions that addresses and file paths are made with. Any other is unknown.

use std::{fs, path::Path, rc::Rc};

use regex::Regex;

use super::{
    unify::{uniform, unify},
    value::{Evaluated, Halt, Value},
};
use crate::{estate::files::glob, paths::clean};

/// Bounds what one call can build or read.
const MAX_BYTES: usize = 1 << 20;

fn affordable(count: usize, each: usize) -> Evaluated<()> {
    if count.saturating_mul(each) > MAX_BYTES { Err(Halt::Unknown) } else { Ok(()) }
}

pub fn call(name: &str, arguments: &[Value], dir: &Path) -> Evaluated {
    let argument = |index: usize| arguments.get(index).ok_or(Halt::Invalid);
    let text = |index| argument(index)?.text();
    let items = |index| argument(index)?.items();
    let entries = |index| argument(index)?.entries();
    Ok(match name {
        "sensitive" | "nonsensitive" => argument(0)?.clone(),
        "tomap" => uniform(argument(0)?),
        "tostring" | "tonumber" | "tobool" | "tolist" | "toset" if *argument(0)? == Value::Null => Value::Null,
        "tostring" => Value::Text(text(0)?),
        "tonumber" => Value::Integer(argument(0)?.integer()?),
        "tobool" => Value::Bool(argument(0)?.boolean()?),
        "tolist" => Value::list(unify(items(0)?)),
        "toset" => uniform(argument(0)?).to_set()?,

        "lower" => text(0)?.to_lowercase().into(),
        "upper" => text(0)?.to_uppercase().into(),
        "trimspace" => text(0)?.trim().into(),
        "chomp" => text(0)?.trim_end_matches(['\r', '\n']).into(),
        "trim" => text(0)?.trim_matches(&*text(1)?.chars().collect::<Vec<_>>()).into(),
        "trimprefix" => text(0)?.strip_prefix(&*text(1)?).map_or(argument(0)?.clone(), Value::from),
        "trimsuffix" => text(0)?.strip_suffix(&*text(1)?).map_or(argument(0)?.clone(), Value::from),
        "startswith" => Value::Bool(text(0)?.starts_with(&*text(1)?)),
        "endswith" => Value::Bool(text(0)?.ends_with(&*text(1)?)),
        "strcontains" => Value::Bool(text(0)?.contains(&*text(1)?)),
        "substr" => substring(&text(0)?, argument(1)?.integer()?, argument(2)?.integer()?)?,
        "replace" => replace(&text(0)?, &text(1)?, &text(2)?)?,
        "format" => format(&text(0)?, &arguments[1..])?,
        "split" if !text(0)?.is_empty() => Value::list(text(1)?.split(&*text(0)?).map(Value::from)),
        "join" if arguments.len() == 2 => {
            affordable(items(1)?.len(), text(0)?.len())?;
            items(1)?.iter().map(Value::text).collect::<Evaluated<Vec<_>>>()?.join(&text(0)?).into()
        }
        "regex" | "regexall" => {
            let (pattern, subject) = (pattern(&text(0)?)?, text(1)?);
            let mut matches = pattern.captures_iter(&subject).map(|found| matched(&pattern, &found));
            if name == "regex" { matches.next().ok_or(Halt::Invalid)? } else { Value::list(matches) }
        }

        "basename" => Path::new(&*text(0)?).file_name().and_then(|name| name.to_str()).ok_or(Halt::Unknown)?.into(),
        "dirname" => match text(0)?.rsplit_once('/').map(|(parent, _)| clean(Path::new(parent))) {
            Some(parent) if !parent.is_empty() => parent.to_string_lossy().as_ref().into(),
            _ => return Err(Halt::Unknown),
        },
        "abspath" => clean(&dir.join(&*text(0)?)).to_string_lossy().as_ref().into(),
        "fileexists" if !text(0)?.starts_with('~') => Value::Bool(dir.join(&*text(0)?).is_file()),
        "fileset" => {
            let names = glob(&dir.join(&*text(0)?), &text(1)?).ok_or(Halt::Unknown)?;
            Value::list(names.into_iter().map(Value::from)).to_set()?
        }
        "file" => {
            let path = dir.join(&*text(0)?);
            let small = fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES as u64);
            small.then(|| fs::read_to_string(path).ok()).flatten().ok_or(Halt::Unknown)?.into()
        }
        "jsondecode" => Value::from_json(&serde_json::from_str(&text(0)?).map_err(|_| Halt::Unknown)?),
        "yamldecode" => Value::from_json(&serde_saphyr::from_str(&text(0)?).map_err(|_| Halt::Unknown)?),

        "length" => {
            let length = match argument(0)? {
                Value::Text(text) if text.is_ascii() => text.len(),
                Value::Text(_) => return Err(Halt::Unknown),
                Value::Map(entries) => entries.len(),
                other => other.items()?.len(),
            };
            Value::Integer(length as i64)
        }
        "keys" => Value::list(entries(0)?.keys().map(|key| key.as_str().into())),
        "values" => Value::list(entries(0)?.values().cloned()),
        "lookup" => entries(0)?.get(&*text(1)?).map_or_else(|| argument(2), Ok)?.clone(),
        "merge" => {
            let maps = arguments.iter().filter(|map| **map != Value::Null).map(|map| map.entries().cloned());
            Value::map(maps.collect::<Evaluated<Vec<_>>>()?.into_iter().flatten())
        }
        "zipmap" => {
            let keys = items(0)?.iter().map(|key| Ok(key.text()?.to_string())).collect::<Evaluated<Vec<_>>>()?;
            Value::map(keys.into_iter().zip(items(1)?.iter().cloned()))
        }
        "concat" | "setunion" => {
            let joined = Value::list(arguments.iter().map(Value::items).collect::<Evaluated<Vec<_>>>()?.concat());
            if name == "concat" { joined } else { uniform(&joined).to_set()? }
        }
        "flatten" => Value::list(flatten(argument(0)?)?),
        "contains" => Value::Bool(argument(0)?.known()?.items()?.contains(argument(1)?.known()?)),
        "compact" => Value::list(argument(0)?.known()?.items()?.iter().filter(|item| !is_blank(item)).cloned()),
        "distinct" => {
            let mut seen = std::collections::BTreeSet::new();
            Value::list(argument(0)?.known()?.items()?.iter().filter(|item| seen.insert(*item)).cloned())
        }
        "reverse" => Value::list(items(0)?.iter().rev().cloned()),
        "sort" => {
            let mut sorted = items(0)?.iter().map(Value::text).collect::<Evaluated<Vec<Rc<str>>>>()?;
            sorted.sort();
            Value::list(sorted.into_iter().map(Value::Text))
        }
        "slice" => {
            let bound = |index| usize::try_from(argument(index)?.integer()?).map_err(|_| Halt::Invalid);
            Value::list(items(0)?.get(bound(1)?..bound(2)?).ok_or(Halt::Invalid)?.iter().cloned())
        }
        "element" => {
            let index = argument(1)?.integer()?.checked_rem_euclid(items(0)?.len() as i64).ok_or(Halt::Invalid)?;
            items(0)?[index as usize].clone()
        }
        "range" if arguments.len() == 1 => match argument(0)?.integer()? {
            count @ 0..=1024 => Value::list((0..count).map(Value::Integer)),
            _ => return Err(Halt::Unknown),
        },
        "one" => match items(0)? {
            [] => Value::Null,
            [only] => only.clone(),
            _ => return Err(Halt::Invalid),
        },
        "coalesce" => unify(arguments).into_iter().find(|value| !is_blank(value)).ok_or(Halt::Invalid)?,
        "coalescelist" => arguments.iter().find(|list| list.items() != Ok(&[])).ok_or(Halt::Invalid)?.clone(),
        _ => return Err(Halt::Unknown),
    })
}

fn is_blank(value: &Value) -> bool {
    *value == Value::Null || *value == Value::from("")
}

fn flatten(value: &Value) -> Evaluated<Vec<Value>> {
    match value {
        Value::Unknown => Err(Halt::Unknown),
        Value::List(items) | Value::Set(items) => {
            Ok(items.iter().map(flatten).collect::<Evaluated<Vec<_>>>()?.concat())
        }
        other => Ok(vec![other.clone()]),
    }
}

fn substring(text: &str, offset: i64, length: i64) -> Evaluated {
    if !text.is_ascii() {
        return Err(Halt::Unknown);
    }
    let start = if offset < 0 { (text.len() as i64).saturating_add(offset).max(0) } else { offset };
    Ok(text.chars().skip(start as usize).take(usize::try_from(length).unwrap_or(usize::MAX)).collect::<String>().into())
}

fn pattern(source: &str) -> Evaluated<Regex> {
    regex::RegexBuilder::new(source).size_limit(MAX_BYTES).build().map_err(|_| Halt::Unknown)
}

fn matched(pattern: &Regex, found: &regex::Captures) -> Value {
    let value = |group: Option<regex::Match>| group.map_or(Value::Null, |group| group.as_str().into());
    if pattern.captures_len() == 1 {
        value(found.get(0))
    } else if pattern.capture_names().any(|name| name.is_some()) {
        Value::map(pattern.capture_names().flatten().map(|name| (name.to_owned(), value(found.name(name)))))
    } else {
        Value::list(found.iter().skip(1).map(value))
    }
}

fn replace(text: &str, search: &str, replacement: &str) -> Evaluated {
    affordable(text.len() + 1, replacement.len())?;
    Ok(match search.strip_circumfix('/', '/') {
        Some(source) => pattern(source)?.replace_all(text, replacement).as_ref().into(),
        None => text.replace(search, replacement).into(),
    })
}

/// `%s`, `%v`, `%d` and zero-padded `%03d`.
fn format(mut template: &str, arguments: &[Value]) -> Evaluated {
    let (mut formatted, mut arguments) = (String::new(), arguments.iter());
    while let Some((before, after)) = template.split_once('%') {
        formatted.push_str(before);
        let (width, rest) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).ok_or(Halt::Invalid)?);
        let mut next = || arguments.next().ok_or(Halt::Invalid);
        match (width.as_bytes(), rest.as_bytes().first()) {
            ([], Some(b'%')) => formatted.push('%'),
            ([], Some(b's' | b'v')) => formatted.push_str(&next()?.text().map_err(|_| Halt::Unknown)?),
            ([] | [b'0', _], Some(b'd')) => {
                formatted += &format!("{:0width$}", next()?.integer()?, width = width.parse().unwrap_or(0));
            }
            _ => return Err(Halt::Unknown),
        }
        template = &rest[1..];
    }
    Ok((formatted + template).into())
}
