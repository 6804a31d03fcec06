//! Series that are worked out for one scrape, so that what has gone leaves none behind.
//!
//! The turn loop waits while a sheet is filled, so filling only copies. The scrape's own thread does the rest.

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use smol_str::SmolStr;

use crate::text::plain;

#[derive(Default)]
pub struct Sheet(Vec<Table>);

struct Table {
    name: String,
    help: String,
    kind: MetricType,
    labels: Vec<&'static str>,
    /// One for each label, row after row.
    cells: Vec<SmolStr>,
    values: Vec<f64>,
}

impl Sheet {
    /// A gauge with no labels.
    pub(super) fn one(&mut self, name: &str, help: &str, value: impl Into<f64>) {
        self.gauge(name, help, [], [([], value)]);
    }

    pub(super) fn gauge<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], impl Into<f64>)>,
    ) {
        self.0.push(Table::new(name, help, labels, rows));
    }

    pub(super) fn counter<'a, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], u32)>,
    ) {
        self.0.push(Table { kind: MetricType::COUNTER, ..Table::new(name, help, labels, rows) });
    }

    pub(super) fn families(self) -> impl Iterator<Item = MetricFamily> {
        self.0.into_iter().filter(|table| !table.values.is_empty()).map(Table::family)
    }
}

impl Table {
    fn new<'a, const N: usize>(
        name: &str,
        help: &str,
        labels: [&'static str; N],
        rows: impl IntoIterator<Item = ([&'a str; N], impl Into<f64>)>,
    ) -> Self {
        let (mut cells, mut values) = (Vec::new(), Vec::new());
        for (row, value) in rows {
            cells.extend(row.map(SmolStr::new));
            values.push(value.into());
        }
        Self { name: name.into(), help: help.into(), kind: MetricType::GAUGE, labels: labels.into(), cells, values }
    }

    fn family(self) -> MetricFamily {
        let mut cells = self.cells.into_iter();
        let series = self.values.into_iter().map(|value| {
            let pairs = self.labels.iter().zip(&mut cells).map(|(&label, cell)| {
                let mut pair = LabelPair::default();
                pair.set_name(label.into());
                pair.set_value(plain(cell));
                pair
            });
            let mut series = Metric::from_label(pairs.collect());
            if self.kind == MetricType::COUNTER {
                let mut counter = Counter::default();
                counter.set_value(value);
                series.set_counter(counter);
            } else {
                let mut gauge = Gauge::default();
                gauge.set_value(value);
                series.set_gauge(gauge);
            }
            series
        });
        let mut family = MetricFamily::default();
        family.set_metric(series.collect());
        family.set_name(self.name);
        family.set_help(self.help);
        family.set_field_type(self.kind);
        family
    }
}
