//! The log of the commands that keep running. Whoever writes an entry, it is one line and all of it stays text.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, anyhow};
use tracing::Level;
use tracing_subscriber::{
    EnvFilter,
    filter::filter_fn,
    fmt::{self, format::debug_fn},
    prelude::*,
};

use crate::{
    settings::{LogFormat, Settings},
    text::{plain, plain_json},
};

const USUAL: &str = "warn,machinist=info,kube_client=off,aws_config=off";

pub fn start_logging(settings: &Settings) -> Result<()> {
    let asked = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|asked| !asked.trim().is_empty());
    let wanted = EnvFilter::try_new(asked.as_deref().unwrap_or(USUAL));
    let wanted = wanted.map_err(|error| anyhow!("RUST_LOG should be like machinist=debug: {error}"))?;
    // At these levels the libraries print requests and replies, and so Secrets and user data.
    let discreet = filter_fn(|meta| meta.target().starts_with("machinist") || *meta.level() <= Level::INFO);
    let lines = fmt::layer().with_target(false);
    let output = match settings.log_format {
        LogFormat::Json => lines.json().flatten_event(true).with_writer(|| JsonLines).boxed(),
        LogFormat::Text => {
            let fields = debug_fn(|line, field, value| match (field.name(), plain(format_args!("{value:?}"))) {
                ("message", text) => line.write_str(&text),
                // Where in a library the entry was made.
                (name, _) if name.starts_with("log.") => Ok(()),
                (name, text) => write!(line, " {name}={text}"),
            });
            let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
            lines.fmt_fields(fields).with_ansi(colour).with_writer(io::stderr).boxed()
        }
    };
    tracing_subscriber::registry().with(wanted).with(discreet).with(output).init();
    Ok(())
}

/// Is given one whole entry at a time.
struct JsonLines;

impl Write for JsonLines {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(plain_json(String::from_utf8_lossy(entry).into_owned()).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
