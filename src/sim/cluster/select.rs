//! Label and field selectors in their query form.

use serde_json::Value;

use crate::api::selector::{Requirement, Selector};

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

pub fn has_field(object: &Value, selector: &str) -> bool {
    selector
        .split_once('=')
        .is_none_or(|(path, wanted)| path.split('.').fold(object, |value, step| &value[step]) == wanted)
}

#[cfg(test)]
mod tests {
    use proptest::{collection, prelude::*};

    use super::*;
    use crate::api::Labels;

    fn labels() -> impl Strategy<Value = Labels> {
        collection::btree_map("[a-c]", "[xy]?", 0..3)
    }

    fn requirement() -> impl Strategy<Value = Requirement> {
        ("[a-c]", "In|NotIn|Exists|DoesNotExist", collection::vec("[xy]", 1..3)).prop_map(|(key, operator, values)| {
            Requirement { key, values: if operator.ends_with("In") { values } else { Vec::new() }, operator }
        })
    }

    proptest! {
        /// A set compares its own count with the API server's, which works from the written form.
        #[test]
        fn a_written_selector_selects_the_same(
            match_labels in labels(), match_expressions in collection::vec(requirement(), 0..3), object in labels()
        ) {
            let selector = Selector { match_labels, match_expressions };
            prop_assert_eq!(parse_labels(&selector.to_string()).matches(&object), selector.matches(&object));
        }
    }
}
