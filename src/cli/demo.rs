//! `machinist demo`: the real actors, rules and journal, on a simulated cluster and EC2 in simulated time.

use std::io::Write;

use anyhow::{Result, ensure};

use super::query::print_story;
use crate::{
    history::why::why,
    journal::History,
    settings::Settings,
    sim::{SCENES, World},
};

pub fn run(settings: &Settings) -> Result<()> {
    let folder = settings.folder().demo();
    let marker = folder.demo_marker();
    if folder.path().exists() {
        let ours = marker.exists() || folder.path().read_dir()?.next().is_none();
        ensure!(ours, "{folder} was not made by the demo, so it is left alone; choose another --data-dir");
        std::fs::remove_dir_all(folder.path())?;
    }
    folder.create()?;
    std::fs::write(marker, "`machinist demo` replaces this folder each time it runs.\n")?;

    // Simulated time runs ahead, so it starts early enough to end in the past.
    let began = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(6);
    let subjects = World::simulate(&folder, began.into(), async |world| {
        world.start().await;
        let mut subjects = Vec::new();
        for scene in SCENES {
            subjects.push((scene.play)(world).await);
        }
        world.stop().await;
        subjects
    });

    let (mut history, mut out) = (History::open(&folder)?, std::io::stdout().lock());
    writeln!(out, "These incidents ran on a simulated cluster and EC2. The rules and the journal are the real ones.")?;
    for (scene, subject) in SCENES.iter().zip(&subjects) {
        writeln!(out, "\n== {} ==\n{}\n", scene.title, scene.setting)?;
        why(&mut history, subject)?.iter().try_for_each(|story| print_story(&mut out, story))?;
    }
    let place = shlex::try_quote(&std::path::absolute(folder.path())?.to_string_lossy())?.into_owned();
    let program = shlex::try_quote(&std::env::args().next().unwrap_or_default())?.into_owned();
    writeln!(out, "\nNow ask the journal yourself:\n")?;
    for command in [&format!("why {}", subjects[subjects.len() - 1]), "audit --action terminate", "replay"] {
        writeln!(out, "  {program} {command} --data-dir {place}")?;
    }
    writeln!(out, "\nOr see them all on a timeline, in your browser:\n\n  {program} serve --data-dir {place}")?;
    Ok(())
}
