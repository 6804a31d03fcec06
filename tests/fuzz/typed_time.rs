//! Times and lengths of time, as typed in flags, settings and health checks.
#![no_main]

use jiff::{Timestamp, tz::TimeZone};
use machinist::{api::time::Span, history::moment::Moment};

libfuzzer_sys::fuzz_target!(|text: &str| {
    // The day on which this zone's clocks go back.
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    let now = "2026-10-25T12:00:00Z".parse::<Timestamp>().unwrap().to_zoned(zone);
    if let Ok(moment) = Moment::parse(text, &now) {
        assert!(moment.first <= moment.last);
    }
    if let Ok(span) = text.parse::<Span>() {
        assert_eq!(span.to_string().parse(), Ok(span), "it is printed as {span}");
    }
});
