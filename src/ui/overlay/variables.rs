//! Asks for the required variables that have no value.

use super::{Field, Frame, Reply, text_height, text_width};
use crate::{
    plan::text::one_line,
    run::{MissingVariable, Options, Variable},
    ui::{
        keys::{Action, Direction},
        panes::{Panel, cells, draw_lines, inset, split_off},
        text::{Styled, shorten, span, spread, styled, wrap},
        theme::{DANGER, FAINT, FOCUS, GOOD, KEY, PLAIN, STRONG},
    },
};

const EXPRESSION_ROWS: usize = 5;

struct Question {
    variable: MissingVariable,
    field: Field,
    /// An empty string is an answer only once it has been entered.
    entered: bool,
}

impl Question {
    fn is_answered(&self) -> bool {
        !self.field.is_empty() || (self.entered && !self.variable.expression)
    }
}

pub struct Form {
    questions: Vec<Question>,
    current: usize,
    incomplete: bool,
}

impl Form {
    pub fn new(variables: Vec<MissingVariable>) -> Self {
        let question = |variable: MissingVariable| {
            let field = if variable.expression { Field::lines() } else { Field::line() };
            Question { field: if variable.sensitive { field.hidden() } else { field }, variable, entered: false }
        };
        Self { questions: variables.into_iter().map(question).collect(), current: 0, incomplete: false }
    }

    pub(super) fn field(&mut self) -> Option<&mut Field> {
        self.questions.get_mut(self.current).map(|question| &mut question.field)
    }

    pub(super) fn act(&mut self, action: Action, options: &Options) -> Reply {
        let last = self.questions.len().saturating_sub(1);
        let Some(question) = self.questions.get_mut(self.current) else { return Reply::Close };
        match action {
            Action::Accept if question.variable.expression => question.field.new_line(),
            Action::Accept => {
                question.entered = true;
                if self.current == last {
                    return self.submit(options);
                }
                self.go_to(self.current + 1);
            }
            Action::Field(Direction::Forward) => self.go_to(if self.current == last { 0 } else { self.current + 1 }),
            Action::Field(Direction::Backward) => self.go_to(self.current.checked_sub(1).unwrap_or(last)),
            Action::Submit => return self.submit(options),
            _ => {}
        }
        Reply::Stay
    }

    /// Offers the answer that another member was given for the same variable.
    fn go_to(&mut self, index: usize) {
        self.current = index;
        let key = |variable: &MissingVariable| (variable.name.clone(), variable.sensitive, variable.expression);
        let wanted = key(&self.questions[index].variable);
        let earlier = self.questions[..index].iter().rfind(|other| key(&other.variable) == wanted);
        if let Some(text) = earlier.map(|other| other.field.text()).filter(|_| !self.questions[index].is_answered()) {
            self.questions[index].field.paste(&text);
        }
    }

    fn submit(&mut self, options: &Options) -> Reply {
        if let Some(open) = self.questions.iter().position(|question| !question.is_answered()) {
            self.incomplete = true;
            self.go_to(open);
            return Reply::Stay;
        }
        let mut options = options.clone();
        options.variables.extend(self.questions.iter().map(|Question { variable, field, .. }| Variable::Value {
            member: Some(variable.member.clone()),
            name: variable.name.clone(),
            text: field.text(),
        }));
        Reply::Plan(Box::new(options))
    }

    pub(super) fn draw(&self, frame: Frame) {
        let Some(Question { variable, field, .. }) = self.questions.get(self.current) else { return };
        let (width, height) = (text_width(frame.screen), text_height(frame.screen));
        let field_rows = 2 + if variable.expression { EXPRESSION_ROWS.min(height / 3).max(1) } else { 1 };
        let mut about: Vec<Styled> = vec![Styled::default()];
        about.extend(
            wrap(one_line(&variable.description).into(), width, 0).into_iter().filter(|line| line.width() > 0).take(2),
        );
        if self.incomplete {
            about.push(styled("Every variable needs a value.", DANGER));
        }
        let listed = height.saturating_sub(field_rows + about.len()).clamp(1, 8);
        let first = (self.current + 1).saturating_sub(listed);
        let list = self.questions.iter().enumerate().skip(first).take(listed).map(|(index, question)| {
            let MissingVariable { member, name, declared_type, .. } = &question.variable;
            let (sign, style) = match question.is_answered() {
                _ if index == self.current => (span("> ", KEY), STRONG),
                true => (span("✓ ", GOOD), PLAIN),
                false => (span("  ", PLAIN), PLAIN),
            };
            let kind = declared_type.iter().flat_map(|kind| kind.split_whitespace()).collect::<Vec<_>>().join(" ");
            let kind = shorten(&one_line(&kind), width / 2);
            spread(vec![sign, span(format!("{member}: {}", one_line(name)), style)].into(), styled(kind, FAINT), width)
        });
        let lines: Vec<Styled> = list.chain(about).collect();
        let title = format!("Variables with no value, {} of {}", self.current + 1, self.questions.len());
        let (area, buffer) = frame.open(title, FOCUS, lines.len() + field_rows);
        let (text, entry) = split_off(area, cells(field_rows));
        draw_lines(lines, text, buffer);
        let how = match (variable.expression, variable.sensitive) {
            (true, _) => "an HCL expression; enter breaks the line",
            (false, true) => "sensitive; enter goes on",
            (false, false) => "enter goes on",
        };
        let inner = Panel::new(entry, false).titled(one_line(&variable.name)).aside(styled(how, FAINT)).draw(buffer);
        field.draw(inset(inner), buffer);
    }
}
