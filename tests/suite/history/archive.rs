use std::{fs, path::PathBuf, process::Command};

use machinist::{
    archive::{ArchiveSettings, Uploader},
    sim::until,
};

use super::*;

fn upload(home: &Home, to: &std::path::Path) -> anyhow::Result<()> {
    let (journal, settings) = (open(home), ArchiveSettings { to: to.display().to_string(), cluster: "prod".into() });
    let mut uploader = Uploader::new(journal.store(), settings);
    actix::System::new().block_on(uploader.catch_up())
}

fn files(archive: &std::path::Path) -> Vec<PathBuf> {
    let days = fs::read_dir(archive.join("cluster=prod")).unwrap().map(|day| day.unwrap().path());
    let mut files: Vec<_> = days.flat_map(|day| fs::read_dir(day).unwrap().map(|file| file.unwrap().path())).collect();
    files.retain(|file| file.to_string_lossy().contains("/records-"));
    files.sort();
    files
}

/// A leader launches three machines, scales down over two days and loses its disk. The next one removes the last.
fn two_leaders() -> (Home, MachineSeen) {
    let first = Home::new();
    let (second, machine) = played(async |world| {
        let own = std::mem::replace(&mut world.folder, folder(&first));
        world.start().await;
        world.fleet("workers", 3).await;
        for (hour, replicas) in [(16, 2), (40, 1)] {
            until_hour(world.clock, hour).await;
            world.scale("workers", replicas).await;
        }
        let machine = world.until_running("workers", 1).await.remove(0);
        world.crash().await;
        world.folder = own;
        world.pass(60).await;
        world.start().await;
        world.pass(60).await;
        world.scale("workers", 0).await;
        until_gone(world, &machine, 300).await;
        machine
    });
    let laptop = Home::new();
    [first, second].iter().for_each(|leader| upload(leader, &laptop.path("archive")).unwrap());
    (laptop, machine)
}

#[test]
fn the_archive_answers_across_leaders_once_their_disks_are_gone() {
    let (home, machine) = two_leaders();
    let ask = |words: &[&str]| home.run(&[words, &["--from", "archive"]].concat());
    let story = ask(&["why", &node(&machine)]);
    assert_says(&story, &["scaled from 1 to 0", "create", "release"]);
    assert_eq!(story.matches("Machine workers-").count(), 1, "{story}");
    assert_eq!(json_lines(&ask(&["audit", "--action", "terminate", "-o", "json"])).len(), 3);
    assert_eq!(json_lines(&ask(&["audit", "--action", "terminate", "-o", "json", "--since", "2026-03-04"])).len(), 2);
    assert_eq!(ask(&["replay"]).matches("are reproduced").count(), 2);
    assert_eq!(ask(&["status", "--at", "2026-03-03 12:00"]).matches("Running").count(), 2);
    assert_says(&home.refuse(&["export", "x.jsonl", "--from", "archive"]), &["one journal"]);
    ask(&["export", "x.jsonl", "--since", "2026-03-03", "--until", "2026-03-03"]);
    assert_says(&home.run(&["replay", "--from", "x.jsonl"]), &["are reproduced"]);
}

#[test]
fn the_documented_duckdb_query_lists_the_terminations() {
    let (home, machine) = two_leaders();
    let query = include_str!("../../../docs/record.md").split("```sql").nth(1).unwrap().split("```").next().unwrap();
    let output = Command::new("duckdb").args(["-jsonlines", "-c", query]).current_dir(home.path("")).output();
    let output = output.expect("duckdb runs; tests/run installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let rows = json_lines(&String::from_utf8(output.stdout).unwrap());
    assert_eq!(rows.len(), 3, "{rows:?}");
    assert_eq!((&rows[2]["cluster"], &rows[2]["instance"]), (&"prod".into(), &instance(&machine).as_str().into()));
}

#[test]
fn a_failed_upload_is_made_good_without_loss_or_repeats() {
    let (home, _) = morning();
    let archive = home.path("archive");
    fs::write(&archive, "in the way").unwrap();
    upload(&home, &archive).unwrap_err();
    World::simulate(&folder(&home), DAWN + std::time::Duration::from_secs(4 * 3600), async |world| {
        world.start().await;
        world.pass(60).await;
        world.stop().await;
    });
    fs::remove_file(&archive).unwrap();
    (0..2).for_each(|_| upload(&home, &archive).unwrap());
    assert_eq!(home.run(&["export", "-", "--from", "archive"]), home.run(&["export", "-"]));

    let files = files(&archive);
    assert_eq!(files.len(), 2, "the first is repeated as it was planned");
    assert_says(&home.refuse(&["audit", "--from", files[1].to_str().unwrap()]), &["goes on from another file"]);
    fs::remove_file(&files[0]).unwrap();
    assert_says(&home.refuse(&["replay", "--from", "archive"]), &["lacks the file before"]);
}

#[actix::test]
async fn the_daemon_archives_to_s3_and_a_missing_bucket_does_not_stop_the_fleet() {
    let (mut rig, moto) = futures::join!(Rig::start(), Moto::start());
    let s3 = [("AWS_ENDPOINT_URL_S3", moto.url.clone()), ("AWS_REGION", "us-east-1".into())];
    rig.home.env.extend(s3.clone());
    rig.home.env.push(("MACHINIST_ARCHIVE__TO", "s3://history/machinist".into()));
    rig.home.env.push(("MACHINIST_ARCHIVE__CLUSTER", "prod".into()));
    let mut daemon = rig.home.spawn(&["run"]);
    let machine = rig.fleet("workers", 2).await.remove(0);
    until("the trouble is logged", 60, async || daemon.log().contains("NoSuchBucket")).await;

    #[expect(deprecated, reason = "ring is the provider that the program uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::new().put(format!("{}/history", moto.url)).send().await.unwrap().error_for_status().unwrap();
    until("the archive catches up", 60, async || daemon.log().contains("the archive has caught up")).await;
    assert!(daemon.terminate().success());

    let mut laptop = Home::new();
    laptop.env.extend(s3);
    let replayed = laptop.run(&["replay", "--from", "s3://history/machinist"]);
    assert_eq!(replayed, rig.home.run(&["replay"]));
    assert_says(&laptop.run(&["why", &node(&machine), "--from", "s3://history/machinist/"]), &["is running"]);
    let logged = daemon.log();
    let head = logged.rsplit("the chain's head is ").next().unwrap().split(' ').next().unwrap();
    laptop.run(&["replay", "--from", "s3://history", "--expect", head]);
}

#[test]
fn what_went_between_two_journals_is_said_to_have_no_recorded_cause() {
    let (first, lost, laptop) = (Home::new(), Home::new(), Home::new());
    let (last, machine) = played(async |world| {
        let own = std::mem::replace(&mut world.folder, folder(&first));
        world.start().await;
        let machine = world.fleet("workers", 1).await.remove(0);
        world.crash().await;
        world.folder = folder(&lost);
        world.pass(60).await;
        world.start().await;
        world.scale("workers", 0).await;
        until_gone(world, &machine, 300).await;
        world.delete(&machinist::cluster::Resource::SETS, "workers").await;
        world.crash().await;
        world.folder = own;
        world.pass(60).await;
        world.start().await;
        world.pass(60).await;
        machine
    });
    [first, last].iter().for_each(|leader| upload(leader, &laptop.path("archive")).unwrap());
    for name in [machine.name.as_str(), "workers"] {
        let story = laptop.run(&["why", name, "--from", "archive"]);
        assert_says(story.lines().next().unwrap(), &["between 2026-03-02T09:0", "the cause is not recorded"]);
    }
}

#[test]
fn a_damaged_file_is_a_named_gap_and_the_rest_is_read() {
    let (home, machine) = two_leaders();
    let file = files(&home.path("archive")).remove(1);
    let (sound, name) = (fs::read(&file).unwrap(), file.file_name().unwrap().to_str().unwrap());
    let other = fs::read(&files(&home.path("archive"))[0]).unwrap();
    for damaged in [&sound[..sound.len() / 2], b"", &other] {
        fs::write(&file, damaged).unwrap();
        let why = ["why", machine.name.as_str(), "--from", "archive"];
        assert_says(&home.run(&why), &["scaled from 1 to 0", "create"]);
        assert_says(&complaints(&home, &why), &["is damaged", name]);
        let terminations = home.run(&["audit", "--action", "terminate", "-o", "json", "--from", "archive"]);
        assert_eq!(json_lines(&terminations).len(), 2, "one of three is in the damaged file");
        assert_says(&home.refuse(&["replay", "--from", "archive"]), &[name, "not whole"]);
    }
}
