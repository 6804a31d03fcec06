//! The ConfigMap that holds the brake's book.

use serde_json::json;

use super::{Kube, Raw, Resource};
use crate::{
    actors::Input,
    api::keys::BOOK,
    rules::{
        brake::Book,
        event::Event,
        failure::{Class, Failure},
    },
};

pub async fn read(kube: &Kube) -> Result<Vec<Input>, Failure> {
    Ok(vec![book(kube.get(&Resource::CONFIG_MAPS, BOOK).await?.unwrap_or_default())?])
}

pub async fn write(kube: &Kube, version: Option<&str>, new: &Book) -> Result<Input, Failure> {
    book(kube.swap(&Resource::CONFIG_MAPS, BOOK, version, json!({"data": {"book": json!(new).to_string()}})).await?)
}

fn book(map: Raw) -> Result<Input, Failure> {
    let unreadable =
        |error| Failure::new(Class::Refused, "BookUnreadable", format!("ConfigMap {BOOK} cannot be read: {error}"));
    let book = map.data.get("book").map(|text| serde_json::from_str(text)).transpose().map_err(unreadable)?;
    Ok(Input::Event(Event::Book { version: map.metadata.resource_version, book: book.unwrap_or_default() }))
}
