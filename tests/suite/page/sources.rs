//! Where the page reads from. The other tests read an export.

use serde_json::json;

use super::*;

#[test]
fn the_page_follows_a_daemon_that_runs_stops_and_starts_again() {
    browse(async |browser| {
        let rig = Rig::start().await;
        let mut daemon = rig.home.spawn(&["run"]);
        let first = rig.fleet("workers", 1).await.remove(0);
        let (mut server, page) = serve(&rig.home, &[]).await;
        browser.open(&format!("{page}#why={}", first.name)).await;
        browser.sees("#standing", "Live").await;
        browser.sees("#why .answer", "is running").await;

        let hook = json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "backup", "owner": "dba"}]}}});
        rig.patch(&machinist::cluster::Resource::MACHINES, &first.name, hook).await;
        rig.scale("workers", 0).await;
        browser.sees("#why .answer", "is being deleted").await;
        browser.press(ESCAPE).await;
        browser.sees("#waiting", "backup").await;
        let requests = browser.requests().await;
        let latest = requests.iter().rfind(|url| url.contains("api/timeline")).unwrap();
        assert!(latest.contains("reading=") && !latest.contains("strokes=0"), "{latest}");

        assert!(daemon.terminate().success());
        browser.sees("#standing", "Not live").await;
        let _daemon = rig.home.spawn(&["run"]);
        rig.fleet("more", 2).await;
        browser.sees("#standing", "Live").await;
        browser.sees("#fleet", "3 machines").await;
        browser.until(MACHINES, |shown| shown.len() == 3).await;

        assert!(server.terminate().success());
        browser.sees("#problem", "does not answer").await;
    });
}

#[test]
fn a_stopped_folder_is_read_again_when_it_holds_another_journal() {
    browse(async |browser| {
        let home = home_with(&partition()).await;
        let (_server, page) = serve(&home, &[]).await;
        browser.open(&page).await;
        browser.sees("#standing", "Not live: the record ends at 2026-03-02 10:3").await;
        browser.sees(".row.set", "shop").await;

        let other = PARTITION.replace("partition", "wrong-node");
        let other = home_with(&records(&mut History::from_export(other.as_ref()).unwrap())).await;
        std::fs::rename(home.path("data"), home.path("aside")).unwrap();
        std::fs::rename(other.path("data"), home.path("data")).unwrap();
        browser.until(".row.set", |sets| sets.len() == 1 && sets[0].starts_with("workers")).await;
    });
}

#[test]
fn the_demo_ends_with_a_command_that_serves_its_incidents() {
    let home = Home::new();
    let offer = shlex::split(home.run(&["demo"]).lines().last().unwrap()).unwrap();
    assert_eq!(offer[1], "serve");
    browse(async |browser| {
        let elsewhere = Home::new();
        let (_server, page) = serve(&elsewhere, &[&offer[2], &offer[3]]).await;
        browser.open(&page).await;
        browser.sees("#digest", "neither starts nor replaces a stopped instance").await;
        browser.sees("#fleet", "in 7 sets").await;
    });
}

#[test]
fn a_report_is_one_file_that_holds_the_range_and_its_stories() {
    let (home, range) =
        (Home::new(), ["--from", PARTITION, "--since", "2026-03-02 09:20", "--until", "2026-03-02 09:25"]);
    home.run(&[&["report", "partition.html"][..], &range].concat());
    browse(async |browser| {
        browser.open(&format!("file://{}", home.path("partition.html").display())).await;
        browser.sees("#standing", "Report of 2026-03-02 10:20:00 to 2026-03-02 10:25:00").await;
        browser.sees("#waiting .held", "8 held").await;
        assert_eq!(browser.texts(MACHINES).await.len(), 10);
        browser.click(browser.spot(SPARED, 0.5).await).await;
        sees_story(browser, &told(&home, &[&[SPARED][..], &range].concat())).await;
        browser.click(browser.spot("shop,", 0.5).await).await;
        browser.sees("#why .answer", "Set shop").await;
        assert_eq!(browser.requests().await.iter().filter(|url| !url.starts_with("data:")).count(), 1);
    });
}

#[test]
fn a_report_replaces_only_a_report_and_names_a_time_that_is_not_on_the_record() {
    let (home, export) = (Home::new(), PARTITION.replace("partition", "malformed-spec"));
    let whole = home.run(&["report", "-", "--from", &export]);
    std::fs::write(home.path("r.html"), "").unwrap();
    for _ in 0..2 {
        home.run(&["report", "r.html", "--from", &export]);
    }
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&home.path("r.html").metadata().unwrap()) & 0o077, 0);
    for (time, cause) in
        [("--since=2026-04-01", "after this history ends"), ("--until=2026-01-01", "before this history")]
    {
        assert!(home.refuse(&["report", "r.html", "--from", &export, time]).contains(cause));
    }
    assert_eq!(std::fs::read_to_string(home.path("r.html")).unwrap().len(), whole.len());

    std::fs::copy(&export, home.path("export.zst")).unwrap();
    assert!(home.refuse(&["report", "export.zst", "--from", &export]).contains("left alone"));
    assert_eq!(std::fs::read(home.path("export.zst")).unwrap(), std::fs::read(&export).unwrap());
}
