//! Tables, times and cells. Nothing here uses colour.

use std::io::Write;

use anyhow::Result;
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};

use crate::{api::time::WallTime, rules::action::Verb, text::plain};

/// With less room than this beside the other columns, the last one goes on a line of its own.
const NARROWEST_TEXT: u16 = 30;
const GAP: u16 = 2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// On a terminal the last column wraps. Names never do, so that they can be copied.
pub fn print_table(out: &mut dyn Write, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.iter().map(plain).collect()).collect();
    if !rows.is_empty() {
        let text = Table::new().width().map_or_else(|| align(&rows), |width| Ok(lay_out(&rows, width)))?;
        text.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))?;
    }
    Ok(())
}

/// For a file or a pipe, where nothing wraps and the rows can be many.
fn align(rows: &[Vec<String>]) -> Result<String> {
    let mut text = tabwriter::TabWriter::new(Vec::new()).minwidth(1).padding(GAP.into());
    rows.iter().try_for_each(|row| writeln!(text, "{}", row.join("\t")))?;
    Ok(String::from_utf8(text.into_inner()?)?)
}

fn lay_out(rows: &[Vec<String>], width: u16) -> String {
    let whole = table(rows, width);
    let widths = whole.column_max_content_widths();
    let Some((text, names)) = widths.split_last() else { return String::new() };
    let needed =
        names.iter().fold(*text.min(&NARROWEST_TEXT), |sum, name| sum.saturating_add(name.saturating_add(GAP)));
    if needed.saturating_add(GAP) <= width {
        return whole.trim_fmt();
    }
    let stacked = rows.iter().filter_map(|row| row.split_last()).map(|(text, names)| match text.as_str() {
        "-" => names.join("  "),
        _ => format!("{}\n{}", names.join("  "), table(&[vec!["  ".into(), text.clone()]], width).trim_fmt()),
    });
    stacked.collect::<Vec<_>>().join("\n")
}

fn table(rows: &[Vec<String>], width: u16) -> Table {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.set_width(width).set_content_arrangement(ContentArrangement::Dynamic);
    let last = table.column_count().saturating_sub(1);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, GAP));
        if index < last {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
    }
    table
}

pub fn print_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    Ok(writeln!(out, "{}", crate::text::plain_json(serde_json::to_string(value)?))?)
}

/// A spreadsheet runs a cell that starts like a formula. A leading apostrophe keeps it text.
pub fn print_csv(out: &mut dyn Write, row: &[String]) -> Result<()> {
    let inert = |cell: &String| match plain(cell) {
        cell if cell.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{cell}"),
        cell => cell,
    };
    // Quoted throughout, for spreadsheets that also split at semicolons.
    let mut line = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    line.write_record(row.iter().map(inert))?;
    Ok(out.write_all(&line.into_inner()?)?)
}

pub fn heading(titles: &[&str]) -> Vec<String> {
    titles.iter().map(ToString::to_string).collect()
}

pub fn cell(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

pub fn action(verb: Verb, withheld: bool) -> String {
    if withheld { format!("{verb} (withheld)") } else { verb.to_string() }
}

pub fn local(time: WallTime) -> String {
    time.timestamp().to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T%.2f").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_wraps_the_reason_and_never_a_name() {
        let row = || vec![heading(&["terminate", "ip-10-0-139-245.us-east-2.compute.internal", &"word ".repeat(30)])];
        for width in [60, 100] {
            let text = lay_out(&row(), width);
            assert!(text.contains("ip-10-0-139-245.us-east-2.compute.internal"), "{text}");
            assert!(text.lines().all(|line| line.len() <= usize::from(width)), "{text}");
            assert_eq!(text.matches("word").count(), 30);
        }
        assert_eq!(align(&row()).unwrap().lines().count(), 1);
    }

    #[test]
    fn a_formula_stays_text() {
        let mut out = Vec::new();
        print_csv(&mut out, &heading(&["7", "=1+1", " @a", "a\"b\n;=c"])).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "7,\"'=1+1\",\"' @a\",\"a\"\"b\\n;=c\"\n");
    }
}
