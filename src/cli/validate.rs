//! `machinist validate`: the validator's door for files.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use crate::{
    api::{
        keys,
        validate::{
            self, Kind,
            source::{self, LARGEST_FILE, MOST_VALUES_IN_OBJECT, Node},
        },
    },
    text::{self, plain},
};

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON files; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Exit with 1 for warnings too
    #[arg(long)]
    strict: bool,
}

#[derive(Default)]
struct Report {
    checked: usize,
    passed_over: usize,
    errors: usize,
    warnings: usize,
}

pub fn run(args: Args) -> Result<()> {
    let mut report = Report::default();
    args.files.iter().for_each(|file| report.file(file));
    let Report { checked, passed_over, errors, warnings } = report;
    let summary =
        format!("checked: {checked}, other kinds passed over: {passed_over}, errors: {errors}, warnings: {warnings}");
    ensure!(errors == 0 && (warnings == 0 || !args.strict), "{summary}");
    Ok(writeln!(std::io::stdout(), "{summary}")?)
}

impl Report {
    fn say(&mut self, place: &str, refuses: bool, message: impl std::fmt::Display) {
        let (count, word) = if refuses { (&mut self.errors, "error") } else { (&mut self.warnings, "warning") };
        *count += 1;
        // A reader that has left, as `head` does, must not turn the verdict into a success.
        let _ = writeln!(std::io::stdout(), "{}", plain(format!("{place}: {word}: {message}")));
    }

    fn file(&mut self, path: &Path) {
        let (name, text) = match path.to_str() {
            Some("-") => ("<stdin>".into(), text::read(std::io::stdin(), LARGEST_FILE).context("cannot read it")),
            _ => (path.display().to_string(), text::read_file(path, LARGEST_FILE)),
        };
        match text.map(|text| source::documents(&text)) {
            Err(error) => self.say(&name, true, format_args!("{error:#}")),
            Ok(Err((line, cause))) => self.say(&format!("{name}:{line}"), true, cause),
            Ok(Ok(documents)) if documents.iter().all(|document| document.objects().is_empty()) => {
                self.say(&name, false, "it holds no objects");
            }
            Ok(Ok(documents)) => documents.iter().flat_map(Node::objects).for_each(|object| self.object(&name, object)),
        }
    }

    fn object(&mut self, file: &str, node: &Node) {
        let (version, named) = (node.text("apiVersion"), node.text("kind"));
        let at = |path: &str| format!("{file}:{}", node.line_of(path));
        let Some(kind) = Kind::of(version, named) else {
            if version == Some(keys::API_VERSION) {
                return self.say(&at(".kind"), true, "kind: expected Machine, MachineSet or MachineHealthCheck");
            }
            return self.passed_over += 1;
        };
        self.checked += 1;
        if node.values() > MOST_VALUES_IN_OBJECT {
            return self.say(&at(""), true, format_args!("this {kind} has more than {MOST_VALUES_IN_OBJECT} values"));
        }
        let mut object = node.json();
        let defaults = validate::fill_defaults(kind, &mut object);
        let mut findings: Vec<_> = validate::object(kind, &object).into_iter().chain(defaults).collect();
        findings.sort_by_cached_key(|finding| node.line_of(&finding.path));
        let name = object["metadata"]["name"].as_str().map(|name| format!(" {name:.253}")).unwrap_or_default();
        for finding in findings {
            self.say(&at(&finding.path), finding.refuses(), format_args!("{kind}{name}: {finding}"));
        }
    }
}
