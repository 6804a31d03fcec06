//! Label and field selectors in their query form.

use serde::Deserialize;
use serde_json::Value;

use crate::api::{
    Labels,
    selector::{Requirement, Selector},
};

pub fn parse_labels(text: &str) -> Selector {
    let mut inside = false;
    let terms = text.split(|c| {
        inside = (inside || c == '(') && c != ')';
        c == ',' && !inside
    });
    let requirement = |term: &str| {
        let (key, operator, values) = match (term.split_once('='), term.splitn(3, ' ').collect::<Vec<_>>().as_slice()) {
            (Some((key, value)), _) => (key, "In", vec![value]),
            (_, [key, operator, list]) => (
                *key,
                if *operator == "in" { "In" } else { "NotIn" },
                list.trim_matches(['(', ')']).split(',').collect(),
            ),
            _ => term.strip_prefix('!').map_or((term, "Exists", vec![]), |key| (key, "DoesNotExist", vec![])),
        };
        Requirement { key: key.into(), operator: operator.into(), values: values.into_iter().map(Into::into).collect() }
    };
    Selector {
        match_expressions: terms.filter(|term| !term.is_empty()).map(requirement).collect(),
        ..Selector::default()
    }
}

pub fn has_labels(object: &Value, selector: &Selector) -> bool {
    selector.is_empty() || selector.matches(&Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default())
}

pub fn has_field(object: &Value, selector: &str) -> bool {
    selector
        .split_once('=')
        .is_none_or(|(path, wanted)| path.split('.').fold(object, |value, step| &value[step]) == wanted)
}
