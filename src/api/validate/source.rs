//! Reads YAML and JSON as kubectl does, and remembers the line of everything.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::Spanned;

/// A dump of 5,000 Machines fits these limits.
pub const LARGEST_FILE: u64 = 32 << 20;
const MOST_VALUES: usize = 2_000_000;
const DEEPEST: usize = 64;
/// Values that aliases may repeat.
const MOST_REPEATED: usize = 200_000;
/// Kubernetes stores no object over 1.5 MiB, and a usual Machine has 300 values.
pub const MOST_VALUES_IN_OBJECT: usize = 100_000;

pub struct Node {
    pub line: u32,
    content: Content,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// An entry's line is its key's.
    Map(Vec<(Box<str>, Node)>),
}

/// Each document, or the line and the cause of the first fault.
pub fn documents(text: &str) -> Result<Vec<Node>, (u32, String)> {
    // The parser's own limit is met only after that many values have been built.
    let ends_item = |pair: &[u8]| pair[0] == b'\n' || (pair[0] == b',' && !matches!(pair[1], b'\n' | b'\r'));
    if text.as_bytes().windows(2).filter(|pair| ends_item(pair)).count() > MOST_VALUES {
        return Err((1, format!("the file has more than {MOST_VALUES} lines and items")));
    }
    let list = json_stream_as_list(text);
    let text = list.as_deref().unwrap_or(text);
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: MOST_VALUES,
            max_events: 2 * MOST_VALUES,
            max_documents: 100_000,
            max_depth: DEEPEST,
            max_total_scalar_bytes: LARGEST_FILE as usize,
            // Many sets that share one anchor are an ordinary file.
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_REPEATED },
        legacy_octal_numbers: true,
        // An unquoted hash such as 12345e678.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        emit_comments: false,
        // A snippet would quote the neighbouring lines, which can be a Secret's.
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line() as u32);
        (line, error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
    })
}

/// JSON objects one after another, as jq prints them, are not YAML. As a list they are, on the same lines.
fn json_stream_as_list(text: &str) -> Option<String> {
    let (mut stream, mut parts, mut start) =
        (serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>(), Vec::new(), 0);
    while let Some(value) = stream.next().filter(|_| text.trim_start().starts_with('{')) {
        value.ok()?;
        parts.push(&text[start..stream.byte_offset()]);
        start = stream.byte_offset();
    }
    (parts.len() > 1).then(|| format!("[{}]", parts.join(",")))
}

impl Node {
    fn get(&self, key: &str) -> Option<&Self> {
        let Content::Map(entries) = &self.content else { return None };
        entries.iter().find(|(name, _)| **name == *key).map(|(_, node)| node)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        match &self.get(key)?.content {
            Content::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The objects in a document: itself, or the items of a list.
    pub fn objects(&self) -> Vec<&Self> {
        let items = self.get("items").filter(|_| self.text("kind").is_none_or(|kind| kind.ends_with("List")));
        match &items.unwrap_or(self).content {
            Content::List(items) => items.iter().flat_map(Self::objects).collect(),
            Content::Scalar(Value::Null) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn values(&self) -> usize {
        1 + match &self.content {
            Content::Scalar(_) => 0,
            Content::List(items) => items.iter().map(Self::values).sum(),
            Content::Map(entries) => entries.iter().map(|(_, node)| node.values()).sum(),
        }
    }

    pub fn json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::json).collect(),
            Content::Map(entries) => entries.iter().map(|(key, node)| (key.to_string(), node.json())).collect(),
        }
    }

    /// The line of the field at `path`, or of the nearest thing around it that exists.
    pub fn line_of(&self, path: &str) -> u32 {
        let next = match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => (path.strip_prefix('[').and_then(|rest| rest.split_once(']')))
                .and_then(|(index, rest)| Some((items.get(index.parse::<usize>().ok()?)?, rest))),
            // A key can hold dots, and in a providerSpec it can be in any letter case.
            Content::Map(entries) => {
                let fitting = entries.iter().filter_map(|(key, node)| {
                    let (named, rest) = path.strip_prefix('.')?.split_at_checked(key.len())?;
                    let fits = named.eq_ignore_ascii_case(key) && (rest.is_empty() || rest.starts_with(['.', '[']));
                    fits.then_some(((key.len(), named == &**key), (node, rest)))
                });
                fitting.max_by_key(|(fit, _)| *fit).map(|(_, next)| next)
            }
        };
        next.map_or(self.line, |(node, rest)| node.line_of(rest))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(from)?;
        Ok(Self { line: defined.line() as u32, content: value })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($visit:ident: $kind:ty),*) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        // kubectl sends 120.0 as 120.
        Ok(Content::Scalar(if value == value as i64 as f64 { (value as i64).into() } else { value.into() }))
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        let mut list = std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<Vec<_>, _>>()?;
        list.shrink_to_fit();
        Ok(Content::List(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Content, A::Error> {
        let mut map = Vec::new();
        while let Some((key, content)) = entries.next_entry::<Spanned<String>, Content>()? {
            map.push((key.value.into(), Node { line: key.defined.line() as u32, content }));
        }
        map.shrink_to_fit();
        Ok(Content::Map(map))
    }
}
