//! Looking at an incident.

use machinist::rules::{
    event::Event,
    record::{Body, Seq},
};

use super::*;

#[test]
fn an_incident_is_drawn_in_either_scheme_and_a_click_tells_why() {
    browse(async |browser| {
        let home = Home::new();
        let (_server, page) = serve(&home, &["--from", PARTITION]).await;
        browser.open(&page).await;
        browser.sees("#fleet", "10 machines").await;
        browser.sees("#digest .held", "every repair slot is taken").await;
        assert_eq!(browser.texts(MACHINES).await.len(), created());

        let (during, first_row) = (browser.spot(SPARED, 0.1).await, browser.spot("shop-", 0.6).await);
        browser.hover(browser.spot(SPARED, 0.6).await).await;
        browser.sees("#tip", "held: every repair slot is taken").await;
        let mut seen = Vec::new();
        for scheme in ["light", "dark"] {
            browser.prefer(scheme).await;
            let wanted = named_colour(browser, "NotReady").await;
            until("the lane is redrawn", 30, async || browser.colour(during).await == wanted).await;
            seen.push((wanted, browser.value("getComputedStyle(document.body).backgroundColor").await));
        }
        assert!(seen[0].0 != seen[1].0 && seen[0].1 != seen[1].1, "{seen:?}");

        browser.click(during).await;
        sees_story(browser, &told(&home, &[SPARED, "--from", PARTITION])).await;
        browser.click(first_row).await;
        let first = browser.texts(MACHINES).await.remove(0);
        sees_story(browser, &told(&home, &[&first, "--from", PARTITION])).await;
        browser.back().await;
        browser.sees("#why h2", SPARED).await;
    });
}

#[test]
fn the_keyboard_alone_chooses_folds_zooms_and_searches_by_any_name() {
    browse(async |browser| {
        let home = Home::new();
        let (_server, page) = serve(&home, &["--from", PARTITION]).await;
        browser.open(&page).await;
        let machines = browser.texts(MACHINES).await;
        browser.press(&[END, ENTER].concat()).await;
        browser.sees("#why .answer", machines.last().unwrap()).await;
        let active = "document.getElementById(document.activeElement.getAttribute('aria-activedescendant')).ariaLabel";
        assert!(browser.value(active).await.as_str().unwrap().starts_with(machines.last().unwrap()));
        browser.press(ESCAPE).await;
        browser.sees("#fleet", "10 machines").await;

        browser.press(&[END, " "].concat()).await;
        browser.until(MACHINES, <[_]>::is_empty).await;
        browser.press(&[" ", DOWN, ENTER].concat()).await;
        browser.sees("#why .answer", &machines[0]).await;

        browser.press("+").await;
        browser.wait("location.hash.includes('until=')").await;
        let zoomed = browser.value("location.hash").await;
        browser.press(LEFT).await;
        browser.wait(&format!("location.hash != {zoomed}")).await;
        browser.press("0").await;
        browser.wait("!location.hash.includes('since=')").await;

        let status = home.run(&["status", "-o", "json", "--from", PARTITION]);
        let status: serde_json::Value = serde_json::from_str(&status).unwrap();
        let row = status["machines"].as_array().unwrap().iter().find(|row| row["name"] == SPARED).unwrap();
        let [node, instance] = ["node", "instance"].map(|key| row[key].as_str().unwrap());
        let address = node.split('.').next().unwrap().trim_start_matches("ip-").replace('-', ".");
        for name in
            [&format!(" node/{node}"), &format!("aws:///us-east-2a/{instance}"), &address, &SPARED.to_uppercase()]
        {
            browser.press(&["/", name, ENTER].concat()).await;
            browser.sees("#why .answer", SPARED).await;
            browser.until(MACHINES, |shown| shown.len() < machines.len() && shown.contains(&SPARED.into())).await;
            browser.press(ESCAPE).await;
            browser.sees("#fleet", "10 machines").await;
        }
        browser.press("/slot is taken").await;
        browser.until(MACHINES, |shown| (8..machines.len()).contains(&shown.len())).await;
        browser.press(&[ESCAPE, "/", SPARED, "x", ENTER].concat()).await;
        browser.sees("#why .answer", &format!("near matches: {SPARED}")).await;
    });
}

#[test]
fn the_range_stands_in_the_address() {
    browse(async |browser| {
        let home = Home::new();
        let (_server, page) =
            serve(&home, &["--from", PARTITION, "--since", "2026-03-02 09:20", "--until", "2026-03-02 09:25"]).await;
        let ends = "['since', 'until'].map(end => document.getElementById(end).value).join()";
        browser.open(&page).await;
        assert_eq!(browser.value(ends).await, "2026-03-02 10:20:00,2026-03-02 10:25:00");
        // Nothing is on the record in those minutes but waits, so all of this comes from the state before them.
        assert_eq!(browser.texts(MACHINES).await.len(), 10);
        browser.sees("#digest .held", "8 held, for up to 5m").await;
        assert_eq!(browser.colour(browser.spot(SPARED, 0.9).await).await, named_colour(browser, "NotReady").await);
        browser.click_on("#zone").await;
        browser.wait(&format!("{ends} == '2026-03-02 09:20:00,2026-03-02 09:25:00'")).await;

        browser.click_on("#ranges a:last-child").await;
        browser.sees("#count", &format!("{} machines", created())).await;
        browser.drag(browser.spot(SPARED, 0.5).await, browser.spot(SPARED, 0.7).await).await;
        browser.sees("#count", "10 machines").await;
        let (link, range) = (browser.value("location.href").await, browser.value(ends).await);
        assert!(link.as_str().unwrap().contains("#since=2026-03-02T09:1"), "{link}");
        browser.open(link.as_str().unwrap()).await;
        assert_eq!(browser.value(ends).await, range);

        let page = page.split('#').next().unwrap();
        browser.open(&format!("{page}#since=2026-03-02T11:10:00+02:00&until=2026-03-02T10:15")).await;
        assert_eq!(browser.value(ends).await, "2026-03-02 10:10:00,2026-03-02 10:15:00");
        browser.click_on("#since").await;
        browser.value("document.activeElement.select()").await;
        browser.press(&["10:12", ENTER].concat()).await;
        browser.wait("location.hash.includes('since=2026-03-02T09:12:00Z')").await;
        browser.open(&format!("{page}#since=03/02")).await;
        browser.sees("#problem", "since=03/02 is ignored").await;
        browser.open(&format!("{page}#since=2025-01-01&until=2025-01-02")).await;
        browser.sees("#empty", "It runs from 2026-03-02 10:00").await;
    });
}

#[test]
fn of_five_thousand_machines_only_those_in_sight_are_drawn() {
    let mut records = partition();
    let model = records.iter().rfind(|record| matches!(record.event(), Some(Event::Machine(_)))).unwrap().clone();
    let last = records.last().unwrap().clone();
    records.extend((1..=5000).map(|number| {
        let Some(Event::Machine(seen)) = model.event() else { unreachable!() };
        let mut seen = (**seen).clone();
        (seen.name, seen.uid) = (format!("many-{number}").as_str().into(), number.to_string().as_str().into());
        (seen.provider_id, seen.status, seen.deleted) = Default::default();
        seen.owner.as_mut().unwrap().name = "vast".into();
        Record { seq: Seq(last.seq.0 + number), stamp: last.stamp, body: Body::Event(Event::Machine(seen.into())) }
    }));
    browse(async |browser| {
        let home = home_with(&records).await;
        let (_server, page) = serve(&home, &[]).await;
        browser.open(&page).await;
        browser.sees("#fleet", "5,010 machines").await;
        browser.press(END).await;
        browser.sees(".cursor", "Show 4,985 more").await;
        browser.press(&[ENTER, HOME, END].concat()).await;
        browser.sees(".cursor", "many-5000").await;
        assert!(browser.texts(".row").await.len() < 60);
        browser.press("/many-4321").await;
        browser.until(MACHINES, |shown| shown == ["many-4321"]).await;
    });
}
