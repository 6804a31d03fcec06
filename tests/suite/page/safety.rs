//! Who may ask, and what the cluster's text may do.

use reqwest::StatusCode;

use super::*;

#[test]
fn the_page_is_served_only_on_loopback() {
    assert!(Home::new().refuse(&["serve", "--listen", "0.0.0.0:0"]).contains("only on loopback"));
}

#[actix::test]
async fn only_a_browser_that_means_this_host_is_answered_and_only_read() {
    let (home, http) = (Home::new(), client());
    let (_server, page) = serve(&home, &["--from", PARTITION]).await;
    let status = async |path: &str, header: &str, value: &str| {
        http.get(format!("{page}{path}")).header(header, value).send().await.unwrap().status()
    };
    for path in ["", "api/fleet", "api/timeline", "api/why?name=shop"] {
        for host in ["localhost:8080", "LOCALHOST", "127.0.0.1:1", "[::1]:9441"] {
            assert_eq!(status(path, "host", host).await, StatusCode::OK, "{host}");
        }
        for host in ["example.test", "localhost.example.test", "127.0.0.1.example.test"] {
            assert_eq!(status(path, "host", host).await, StatusCode::FORBIDDEN, "{host}");
        }
        assert!(http.post(format!("{page}{path}")).send().await.unwrap().status().is_client_error());
    }
    assert_eq!(status("api/fleet", "sec-fetch-site", "cross-site").await, StatusCode::FORBIDDEN);
    assert_eq!(status("", "sec-fetch-site", "cross-site").await, StatusCode::OK);
    assert_eq!(status("api/timeline?since=soon", "accept", "*/*").await, StatusCode::BAD_REQUEST);
    assert_eq!(status("api/timeline?strokes=99999999&texts=99999999", "accept", "*/*").await, StatusCode::OK);

    let response = http.get(&page).send().await.unwrap();
    let policy = response.headers()["content-security-policy"].to_str().unwrap();
    assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"), "{policy}");
    assert!(!policy.contains("unsafe"), "{policy}");
}

#[test]
fn names_and_messages_from_the_cluster_stay_text() {
    const NAME: &str = "<img src=x onerror=alert(1)>";
    const MESSAGE: &str = "</script><script>alert(2)</script><!-- tail --><b id=bold>\u{202e}";
    let shown = MESSAGE.replace('\u{202e}', "\\u{202e}");
    let export = PARTITION.replace("partition", "wrong-node");
    let json = serde_json::to_string(&records(&mut History::from_export(export.as_ref()).unwrap())).unwrap();
    let json = json.replace("workers", NAME).replace("cluster-autoscaler", MESSAGE);
    browse(async |browser| {
        let home = home_with(&serde_json::from_str::<Vec<Record>>(&json).unwrap()).await;
        home.run(&["report", "r.html"]);
        let (_server, page) = serve(&home, &[]).await;
        for page in [page, format!("file://{}", home.path("r.html").display())] {
            browser.open(&format!("{page}#since=<b id=bold>&why=<b id=bold>")).await;
            browser.sees("#why .answer", "<b id=bold>").await;
            browser.sees(".row.set", NAME).await;
            browser.press(&[END, ENTER].concat()).await;
            browser.sees("#why .answer", &format!("set {NAME} was scaled from 5 to 3 by {shown}")).await;
            browser.hover(browser.spot(&format!("{NAME},"), 0.7).await).await;
            browser.sees("#tip", &shown).await;
            assert_eq!(browser.value("document.querySelectorAll('img, #bold, script').length").await, 2);
        }
    });
}
