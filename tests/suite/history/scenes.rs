//! A journal of each demo scene is kept in `tests/journals`. `tests/journals/renew` records them again.

use std::path::Path;

use machinist::sim::SCENES;

use super::*;

#[test]
fn each_kept_journal_replays_and_reads_as_reviewed() {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/journals");
    for scene in SCENES {
        let (journal, subject) =
            (kept.join(format!("{}.jsonl.zst", scene.name)), kept.join(format!("{}.name", scene.name)));
        let journal = journal.to_str().unwrap();
        if std::env::var_os("RENEW_JOURNALS").is_some() {
            let (home, name) = played(async |world| {
                world.start().await;
                (scene.play)(world).await
            });
            home.run(&["export", journal]);
            std::fs::write(&subject, name + "\n").unwrap();
        }
        let (home, subject) = (Home::new(), std::fs::read_to_string(subject).expect("tests/journals/renew has run"));
        assert_says(&home.run(&["replay", "--from", journal]), &["are reproduced"]);
        let shown = [&["why", subject.trim()][..], &["audit"]].map(|words| {
            format!("$ machinist {}\n{}", words.join(" "), home.run(&[words, &["--from", journal]].concat()))
        });
        insta::with_settings!({ snapshot_path => &kept, prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(scene.name, shown.join("\n"));
        });
    }
}
