//! Evaluates the syntax tree.

use std::collections::BTreeMap;

use super::{
    Bindings, Evaluator, MAX_RECURSION, ScopeId, functions,
    unify::unify,
    value::{Evaluated, Halt, Value},
};
use crate::hcl::{Access, Call, Expr, For, Kind, Loop, Operator, Part, Step};

const MAX_VALUE_DEPTH: usize = 64;

/// Lets a collection hold an unknown element and still be known itself.
fn element(evaluated: Evaluated) -> Evaluated {
    if evaluated == Err(Halt::Unknown) { Ok(Value::Unknown) } else { evaluated }
}

impl Evaluator<'_> {
    pub(super) fn expr(&self, expr: &Expr, scope: ScopeId, bound: &mut Bindings) -> Evaluated {
        self.burn(1)?;
        if self.depth.get() >= MAX_RECURSION {
            return Err(Halt::Unknown);
        }
        self.depth.set(self.depth.get() + 1);
        let value = self.unmetered(expr, scope, bound);
        self.depth.set(self.depth.get() - 1);
        let value = value?;
        // Charging by size stops values that double at every step.
        let mut fuel = self.fuel.get();
        let fits = value.weigh(&mut fuel, MAX_VALUE_DEPTH);
        self.fuel.set(fuel);
        fits.map(|()| value).ok_or(Halt::Unknown)
    }

    fn unmetered(&self, expr: &Expr, scope: ScopeId, bound: &mut Bindings) -> Evaluated {
        if let Some(reference) = expr.as_reference() {
            let (start, taken) = match bound.iter().rfind(|(name, _)| name == reference.root) {
                Some((_, value)) => (value.clone(), 0),
                None => self.resolve(reference, scope).ok_or(Halt::Unknown)?,
            };
            return self.traverse(start, &reference.steps[taken..], scope, bound);
        }
        let mut eval = |expr| self.expr(expr, scope, bound);
        Ok(match &expr.kind {
            Kind::Null => Value::Null,
            Kind::Bool(flag) => Value::Bool(*flag),
            Kind::Number(digits) => digits.parse().map_or(Value::Unknown, Value::Integer),
            Kind::Variable(_) => Value::Unknown,
            Kind::Parenthesised(inner) => eval(inner)?,
            Kind::Not(inner) => Value::Bool(!eval(inner)?.boolean()?),
            Kind::Negate(inner) => Value::Integer(eval(inner)?.integer()?.checked_neg().ok_or(Halt::Unknown)?),
            Kind::Tuple(items) => Value::List(items.iter().map(|item| element(eval(item))).collect::<Evaluated<_>>()?),
            Kind::Object(entries) => {
                let entries =
                    entries.iter().map(|(key, value)| Ok((eval(key)?.text()?.to_string(), element(eval(value))?)));
                Value::map(entries.collect::<Evaluated<Vec<_>>>()?)
            }
            Kind::Conditional(branches) => {
                let [condition, yes, no] = &**branches;
                let (chosen, other) = if eval(condition)?.boolean()? { (yes, no) } else { (no, yes) };
                match eval(chosen)? {
                    // No other type can change these.
                    value @ (Value::Text(_) | Value::Null) => value,
                    value => unify(&[value, eval(other).unwrap_or(Value::Unknown)]).swap_remove(0),
                }
            }
            Kind::Chain(first, rest) => {
                rest.iter().try_fold(eval(first)?, |left, (operator, right)| match eval(right) {
                    // Only newer releases leave the right side out when the left decides.
                    Err(_) if matches!(operator, Operator::Or | Operator::And) => Err(Halt::Unknown),
                    right => operate(&left, *operator, &right?),
                })?
            }
            Kind::Traversal(base, steps) => self.traverse(eval(base)?, steps, scope, bound)?,
            Kind::Template(parts) => match parts.as_slice() {
                [Part::Interpolation(only)] => eval(only)?,
                _ => {
                    let mut text = String::new();
                    self.render(parts, scope, bound, &mut text)?;
                    text.into()
                }
            },
            Kind::Call(call) => self.call(call, scope, bound)?,
            Kind::For(each) => self.comprehend(each, scope, bound)?,
        })
    }

    fn traverse(&self, start: Value, steps: &[Step], scope: ScopeId, bound: &mut Bindings) -> Evaluated {
        let is_splat = |step: &Step| matches!(step.access, Access::Splat);
        let mut value = start;
        for (position, step) in steps.iter().enumerate() {
            let rest = &steps[position + 1..];
            value = match &step.access {
                Access::Attribute(name) => value.entries()?.get(name).cloned().ok_or(Halt::Invalid)?,
                Access::Index(key) => value.index(&self.expr(key, scope, bound)?)?,
                // The two kinds of splat differ in what an index after them means.
                Access::Splat if rest.iter().any(|step| is_splat(step) || matches!(step.access, Access::Index(_))) => {
                    return Err(Halt::Unknown);
                }
                Access::Splat => {
                    let items = value.items().map_err(|_| Halt::Unknown)?.iter();
                    let picked = items.map(|item| element(self.traverse(item.clone(), rest, scope, bound)));
                    return picked.collect::<Evaluated<_>>().map(Value::List);
                }
            };
        }
        Ok(value)
    }

    fn call(&self, call: &Call, scope: ScopeId, bound: &mut Bindings) -> Evaluated {
        let mut results = call.arguments.iter().map(|argument| self.expr(argument, scope, bound));
        if matches!(call.name.as_str(), "try" | "can") {
            let first_valid = results.find(|result| *result != Err(Halt::Invalid)).transpose()?;
            return match first_valid {
                Some(Value::Unknown) => Err(Halt::Unknown),
                _ if call.name == "can" => Ok(Value::Bool(first_valid.is_some())),
                _ => first_valid.ok_or(Halt::Invalid),
            };
        }
        let mut arguments = results.map(element).collect::<Evaluated<Vec<_>>>()?;
        if call.expands {
            let last = arguments.pop().ok_or(Halt::Invalid)?;
            arguments.extend_from_slice(last.items()?);
        }
        // Calls that compile a pattern or read a file cost far more than a step.
        self.burn(if call.name.starts_with("re") || call.name.starts_with("file") { 100 } else { 1 })?;
        functions::call(&call.name, &arguments, self.dir())
    }

    fn repeat(
        &self,
        over: &Loop,
        scope: ScopeId,
        bound: &mut Bindings,
        mut body: impl FnMut(&mut Bindings) -> Evaluated<()>,
    ) -> Evaluated<()> {
        let outer = bound.len();
        self.expr(&over.collection, scope, bound)?.pairs()?.into_iter().try_for_each(|(key, value)| {
            self.burn(1)?;
            bound.extend(over.key.clone().map(|name| (name, key)));
            bound.push((over.value.clone(), value));
            let done = body(bound);
            bound.truncate(outer);
            done
        })
    }

    fn comprehend(&self, each: &For, scope: ScopeId, bound: &mut Bindings) -> Evaluated {
        let (mut items, mut groups) = (Vec::new(), BTreeMap::<String, Vec<Value>>::new());
        self.repeat(&each.over, scope, bound, |bound| {
            if let Some(condition) = &each.condition
                && !self.expr(condition, scope, bound)?.boolean()?
            {
                return Ok(());
            }
            let value = element(self.expr(&each.value, scope, bound))?;
            match &each.key {
                Some(key) => groups.entry(self.expr(key, scope, bound)?.text()?.to_string()).or_default().push(value),
                None => items.push(value),
            }
            Ok(())
        })?;
        if each.key.is_none() {
            return Ok(Value::list(items));
        }
        let entries = groups.into_iter().map(|(key, group)| match group.as_slice() {
            _ if each.grouped => Ok((key, Value::list(group))),
            [only] => Ok((key, only.clone())),
            _ => Err(Halt::Invalid),
        });
        Ok(Value::map(entries.collect::<Evaluated<Vec<_>>>()?))
    }

    fn render(&self, parts: &[Part], scope: ScopeId, bound: &mut Bindings, text: &mut String) -> Evaluated<()> {
        if self.depth.get() >= MAX_RECURSION {
            return Err(Halt::Unknown);
        }
        self.depth.set(self.depth.get() + 1);
        let rendered = parts.iter().try_for_each(|part| match part {
            Part::Literal(literal) => self.burn(1 + literal.len() / 8).map(|()| text.push_str(literal)),
            Part::Interpolation(expr) => self.expr(expr, scope, bound)?.text().map(|value| text.push_str(&value)),
            Part::If(condition, yes, no) => {
                let chosen = if self.expr(condition, scope, bound)?.boolean()? { yes } else { no };
                self.render(chosen, scope, bound, text)
            }
            Part::For(over, body) => self.repeat(over, scope, bound, |bound| self.render(body, scope, bound, text)),
        });
        self.depth.set(self.depth.get() - 1);
        rendered
    }
}

fn operate(left: &Value, operator: Operator, right: &Value) -> Evaluated {
    let integers = || Ok((left.integer()?, right.integer()?));
    let arithmetic = |apply: fn(i64, i64) -> Option<i64>| {
        integers().and_then(|(left, right)| apply(left, right).map(Value::Integer).ok_or(Halt::Unknown))
    };
    let equal = || match (left, right) {
        (Value::Unknown, _) | (_, Value::Unknown) => Err(Halt::Unknown),
        // Whether these are equal depends on types that we do not track.
        (Value::List(_) | Value::Set(_) | Value::Map(_), Value::List(_) | Value::Set(_) | Value::Map(_)) => {
            Err(Halt::Unknown)
        }
        (Value::Text(_), Value::Bool(_) | Value::Integer(_)) | (Value::Bool(_) | Value::Integer(_), Value::Text(_))
            if left.text() == right.text() =>
        {
            Err(Halt::Unknown)
        }
        _ => Ok(left == right),
    };
    Ok(Value::Bool(match operator {
        Operator::Or => left.boolean()? || right.boolean()?,
        Operator::And => left.boolean()? && right.boolean()?,
        Operator::Equal => equal()?,
        Operator::NotEqual => !equal()?,
        Operator::Less => integers().map(|(left, right)| left < right)?,
        Operator::LessOrEqual => integers().map(|(left, right)| left <= right)?,
        Operator::Greater => integers().map(|(left, right)| left > right)?,
        Operator::GreaterOrEqual => integers().map(|(left, right)| left >= right)?,
        Operator::Add => return arithmetic(i64::checked_add),
        Operator::Subtract => return arithmetic(i64::checked_sub),
        Operator::Multiply => return arithmetic(i64::checked_mul),
        Operator::Remainder => return arithmetic(i64::checked_rem),
        Operator::Divide => return arithmetic(|left, right| (left.checked_rem(right)? == 0).then(|| left / right)),
    }))
}
