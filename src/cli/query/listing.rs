//! Prints rows as they come, as a table, JSON Lines or CSV.

use std::io::Write;

use anyhow::Result;

use super::print::{heading, print_csv, print_json, print_table};

/// A table is laid out this many rows at a time, so that memory does not grow with the journal.
const PAGE: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    /// One object a line
    #[value(alias = "jsonl")]
    Json,
    Csv,
}

pub trait Row: serde::Serialize {
    const TITLES: &[&str];
    /// The names of its fields, as in JSON.
    const FIELDS: &[&str];

    fn cells(self) -> Vec<String>;
}

pub struct Listing<'a> {
    format: Format,
    page: Vec<Vec<String>>,
    pub is_empty: bool,
    out: &'a mut dyn Write,
}

impl<'a> Listing<'a> {
    pub fn begin<R: Row>(format: Format, out: &'a mut dyn Write) -> Result<Self> {
        let mut page = Vec::new();
        match format {
            Format::Table => page.push(heading(R::TITLES)),
            Format::Csv => print_csv(out, &heading(R::FIELDS))?,
            Format::Json => {}
        }
        Ok(Self { format, page, is_empty: true, out })
    }

    pub fn add<R: Row>(&mut self, row: R) -> Result<()> {
        self.is_empty = false;
        match self.format {
            Format::Json => print_json(self.out, &row),
            Format::Csv => {
                let fields = serde_json::to_value(row)?;
                let text = |field: &&str| match &fields[field] {
                    serde_json::Value::Null => String::new(),
                    value => value.as_str().map_or_else(|| value.to_string(), Into::into),
                };
                print_csv(self.out, &R::FIELDS.iter().map(text).collect::<Vec<_>>())
            }
            Format::Table => {
                self.page.push(row.cells());
                if self.page.len() < PAGE { Ok(()) } else { self.flush() }
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        print_table(self.out, self.page.drain(..))?;
        Ok(self.out.flush()?)
    }
}
