//! Times as people type them.

use jiff::{
    Span, Timestamp, Zoned,
    civil::{Date, DateTime, Time, Weekday},
    fmt::strtime,
    tz::TimeZone,
};

use crate::api::time::WallTime;

/// interim panics on a longer one.
const LONGEST_WORD: usize = 15;

/// An instant, or a whole day.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub first: WallTime,
    pub last: WallTime,
}

impl std::str::FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, &Zoned::now())
    }
}

impl Moment {
    /// A time with no offset is in the zone of `now`.
    pub fn parse(text: &str, now: &Zoned) -> Result<Self, String> {
        let words: Vec<_> = text.split_whitespace().map(two_digit_hour).collect();
        Self::of_words(&words, now)
    }

    fn of_words(words: &[String], now: &Zoned) -> Result<Self, String> {
        match words {
            // Go prints both an offset and a name.
            [_, .., last] if let Some(zone) = zone(last) => {
                Self::of_words(&words[..words.len() - 1], &now.with_time_zone(zone))
            }
            [first, clock @ ..] if let Some(weekday) = weekday(first) => {
                let on = |days_ago: i8| {
                    let date = now.date().saturating_sub(Span::new().days(days_ago));
                    Self::in_zone(format!("{date} {}", clock.join(" ")).trim_end(), now)
                };
                let days_ago = now.weekday().since(weekday);
                let latest = on(days_ago)?;
                if latest.first <= WallTime::from(now.timestamp()) { Ok(latest) } else { on(days_ago + 7) }
            }
            _ => Self::in_zone(&words.join(" "), now),
        }
    }

    fn in_zone(text: &str, now: &Zoned) -> Result<Self, String> {
        let zone = now.time_zone();
        let unknown = || {
            "expected a time such as 2h, yesterday, 14:05, 2026-03-02, \"2026-03-02 14:05\" or 2026-03-02T14:05:00+01:00"
                .to_owned()
        };
        let instant = |time: Timestamp| Self { first: time.into(), last: time.into() };
        let day = |date: Date| {
            let ends = date.to_zoned(zone.clone()).and_then(|day| Ok((day.start_of_day()?, day.end_of_day()?)));
            let (first, last) = ends.map_err(|_| unknown())?;
            Ok(Self { first: first.timestamp().into(), last: last.timestamp().into() })
        };
        let local = |time: DateTime| {
            let time = zone.to_ambiguous_timestamp(time).unambiguous();
            time.map(instant).map_err(|_| "the clocks changed at that time; add its offset, such as +01:00".to_owned())
        };
        let (has_clock, is_no_letter) = (text.contains(':'), |c: char| !c.is_alphabetic());
        if let Ok(time) = text.parse() {
            Ok(instant(time))
        } else if let Ok(time) = text.parse::<DateTime>() {
            if text.len() > "2026-03-02".len() { local(time) } else { day(time.date()) }
        } else if let Some(time) = text.parse::<Time>().ok().filter(|_| has_clock && !text.contains(['+', '-'])) {
            let date = if time <= now.time() { Ok(now.date()) } else { now.date().yesterday() };
            local(date.map_err(|_| unknown())?.to_datetime(time))
        } else if let Some(span) = text.parse::<Span>().ok().filter(|_| !has_clock) {
            now.checked_sub(span.abs()).map(|then| instant(then.timestamp())).map_err(|_| unknown())
        } else if text.contains('/') {
            Err("a date with slashes can be read two ways; write it as 2026-03-02".into())
        } else if !text.contains(char::is_alphabetic) || text.split(is_no_letter).any(|word| word.len() > LONGEST_WORD)
        {
            Err(unknown())
        } else {
            let words = text.to_lowercase();
            let time = interim::parse_date_string(&words, now.clone(), interim::Dialect::Us).map_err(|_| unknown())?;
            let timed = has_clock || words == "now" || ["am", "pm", "ago"].iter().any(|end| words.ends_with(end));
            match time.date() > now.date() {
                true => Err(format!("that is read as {}, which is yet to come; give a date", time.date())),
                false if timed => Ok(instant(time.timestamp())),
                false => day(time.date()),
            }
        }
    }
}

fn two_digit_hour(word: &str) -> String {
    match word.as_bytes() {
        [b'0'..=b'9', b':', ..] => format!("0{word}"),
        _ => word.into(),
    }
}

fn zone(word: &str) -> Option<TimeZone> {
    let offset = ["%z", "%:z"].into_iter().find_map(|format| strtime::parse(format, word).ok()?.offset());
    let is_utc = ["utc", "gmt", "z"].iter().any(|name| word.eq_ignore_ascii_case(name));
    offset.map(TimeZone::fixed).or(is_utc.then_some(TimeZone::UTC))
}

fn weekday(word: &str) -> Option<Weekday> {
    ["%A", "%a"].into_iter().find_map(|format| strtime::parse(format, word).ok()?.weekday())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let now = "2026-11-04T10:30[Europe/Berlin]".parse().unwrap();
        Moment::parse(text, &now)
            .map(|m| if m.first == m.last { m.first.to_string() } else { format!("{}..{}", m.first, m.last) })
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, meant) in [
            ("2h", "2026-11-04T07:30:00Z"),
            (" 90 minutes ago", "2026-11-04T08:00:00Z"),
            ("1d", "2026-11-03T09:30:00Z"),
            ("now", "2026-11-04T09:30:00Z"),
            ("09:15", "2026-11-04T08:15:00Z"),
            ("23:15", "2026-11-03T22:15:00Z"),
            ("yesterday 14:05", "2026-11-03T13:05:00Z"),
            ("Yesterday", "2026-11-02T23:00:00Z..2026-11-03T22:59:59.999Z"),
            ("2026-07-01", "2026-06-30T22:00:00Z..2026-07-01T21:59:59.999Z"),
            ("2026-07-01 14:05", "2026-07-01T12:05:00Z"),
            ("2026-07-01 14:05:17.41", "2026-07-01T12:05:17.41Z"),
            ("2026-07-01T14:05:00-05:00", "2026-07-01T19:05:00Z"),
            ("2026-07-01T14:05:00Z", "2026-07-01T14:05:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(meant), "{text}");
        }
    }

    #[test]
    fn a_time_that_could_mean_two_things_is_refused() {
        for (text, cause) in [
            ("01/02/2026", "slashes"),
            ("2026-10-25 02:30", "clocks changed"),
            ("next friday", "yet to come"),
            ("10", "such as"),
            ("thedaybeforeyesterday", "such as"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
