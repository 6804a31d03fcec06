//! What the validator has to say.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing can be made of it. Every door refuses it.
    Fatal,
    /// Admission and `validate` refuse it. If it is in the cluster already, it runs, as under the stock controller.
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("{}: {problem}", path.trim_start_matches('.'))]
pub struct Finding {
    pub severity: Severity,
    /// Such as `.spec.taints[0].key`.
    pub path: String,
    pub problem: String,
}

impl Finding {
    pub fn refuses(&self) -> bool {
        self.severity != Severity::Warning
    }

    pub fn is_unknown_field(&self) -> bool {
        self.problem.starts_with(UNKNOWN)
    }
}

const UNKNOWN: &str = "is not a known field";

/// No one reads more than this many of each severity about one object.
const MOST: usize = 50;

#[derive(Debug, Default, derive_more::Deref)]
pub struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, severity: Severity, path: String, problem: String) {
        if self.iter().filter(|finding| finding.severity == severity).count() < MOST {
            self.0.push(Finding { severity, path: clipped(path), problem: clipped(problem) });
        }
    }

    pub fn fatal(&mut self, path: impl Into<String>, problem: impl Into<String>) {
        self.add(Severity::Fatal, path.into(), problem.into());
    }

    pub fn error(&mut self, path: impl Into<String>, problem: impl Into<String>) {
        self.add(Severity::Error, path.into(), problem.into());
    }

    pub fn warn(&mut self, path: impl Into<String>, problem: impl Into<String>) {
        self.add(Severity::Warning, path.into(), problem.into());
    }

    pub fn mistyped(&mut self, path: &str, expected: &str, value: &Value, example: &Value) {
        let advice = match (value, example) {
            // YAML reads yes, no, on, off and 007 as other things than they look.
            (Value::Bool(_) | Value::Number(_), Value::String(_)) => format!("put it in quotes, like {example}"),
            (_, Value::Null) => "see `kubectl explain`".into(),
            _ => format!("write it like {example}"),
        };
        self.fatal(path, format!("expected {expected}, found {}; {advice}", kind_of(value)));
    }

    pub fn unknown<'a>(&mut self, path: &str, key: &str, known: impl Iterator<Item = &'a String>) {
        let key: String = key.chars().take(64).flat_map(char::to_lowercase).collect();
        let likeness = known.map(|name| (strsim::jaro_winkler(&key, &name.to_lowercase()), name));
        let nearest = likeness.filter(|(score, _)| *score > 0.85).max_by(|a, b| a.0.total_cmp(&b.0));
        let hint = nearest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default();
        self.warn(path, format!("{UNKNOWN} and is ignored{hint}"));
    }

    /// Takes in what was found about the part at `path`.
    pub fn absorb(&mut self, path: &str, inner: Self) {
        inner.into_iter().for_each(|one| self.add(one.severity, format!("{path}{}", one.path), one.problem));
    }

    pub fn is_fatal(&self) -> bool {
        self.iter().any(|finding| finding.severity == Severity::Fatal)
    }
}

impl IntoIterator for Findings {
    type Item = Finding;
    type IntoIter = std::vec::IntoIter<Finding>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// Paths and problems quote the user's text, and end up in conditions and in the journal.
fn clipped(mut text: String) -> String {
    const LONGEST: usize = 600;
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push('…');
    }
    text
}

pub fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
