//! Times the page in headless Chromium, on the long journal that the `history` benchmark leaves or on the folder given.
//!
//! `bench/run --bench page`

#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "../tests/suite/page/browser.rs"]
mod browser;
#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::{path::Path, time::Instant};

use browser::{Browser, DOWN, ENTER, TIMELINE_IS_READ, browse, serve};
use machinist::journal::Folder;
use support::Home;

async fn load(browser: &Browser, what: &str, url: &str) {
    browser.visit(url).await;
    let fleet = browser.wait("document.querySelector('#fleet h2')").await;
    let lanes = browser.wait("document.querySelector('.row')").await;
    let whole = browser.wait(TIMELINE_IS_READ).await;
    let count = browser.texts("#count").await.concat();
    println!("{what} ({count}): the fleet in {fleet:.2} s, lanes in {lanes:.2} s, the whole day in {whole:.2} s");
}

fn main() {
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join("history-10000000");
    let folder = Folder::new(std::env::args().skip(1).find(|word| word != "--bench").map_or(kept, Into::into));
    assert!(folder.has_journal(), "there is no journal in {folder}; run `bench/run --bench history` first");
    let mut home = Home::new();
    home.env.push(("MACHINIST_DATA_DIR", std::path::absolute(folder.path()).unwrap().display().to_string()));
    browse(async |browser| {
        let began = Instant::now();
        let (_server, page) = serve(&home, &[]).await;
        println!("serve gives its address within {:.2} s", began.elapsed().as_secs_f64());
        load(browser, "The last day, at once", &page).await;
        load(browser, "The last day, once serve has read it", &page).await;

        let began = browser.wait("true").await;
        browser.press(&[DOWN, DOWN, DOWN, ENTER].concat()).await;
        println!("why, by keyboard: {:.2} s", browser.wait("document.querySelector('.answer')").await - began);

        load(browser, "The day before it", &format!("{page}#until=1d")).await;
    });
}
