//! Headless Chromium, driven over WebDriver, and the server that it looks at.

use std::process::Command;

use machinist::sim::until;
use serde_json::{Value, json};

use crate::support::{Home, Process};

pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const END: &str = "\u{e010}";
pub const HOME: &str = "\u{e011}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";

pub const TIMELINE_IS_READ: &str = "document.querySelector('#lanes').ariaBusy == 'false'";

pub struct Browser {
    session: String,
    http: reqwest::Client,
    _driver: Process,
    _home: Home,
}

pub fn client() -> reqwest::Client {
    #[expect(deprecated, reason = "ring is the provider that the program uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// The rest of the line in which the process says `words`.
async fn line_after(process: &Process, words: &str) -> String {
    let said = || Some(process.log().split_once(words)?.1.split_once('\n')?.0.to_owned());
    until(words, 60, async || said().is_some()).await;
    said().unwrap()
}

/// The server, and the address that it gives.
pub async fn serve(home: &Home, more: &[&str]) -> (Process, String) {
    let _ = std::fs::remove_file(home.path("serve.log"));
    let server = home.spawn(&[&["serve", "--listen", "127.0.0.1:0"], more].concat());
    let address = line_after(&server, "The page is at ").await;
    (server, address)
}

/// Runs `steps` in a new browser. It then must have asked for nothing outside this host, and met no fault in the page.
pub fn browse(steps: impl AsyncFnOnce(&Browser)) {
    actix::System::new().block_on(async {
        let browser = Browser::start().await;
        steps(&browser).await;
        let is_local = |url: &String| ["http://127.0.0.1:", "file:", "data:"].iter().any(|at| url.starts_with(at));
        assert_eq!(browser.requests().await.into_iter().find(|url| !is_local(url)), None);
        // A question that is refused, or that finds the server stopped, is logged as the network's.
        let faults = browser.log("browser").await.into_iter().filter(|entry| entry["source"] != "network");
        assert_eq!(faults.collect::<Vec<_>>(), Vec::<Value>::new());
    });
}

impl Browser {
    async fn start() -> Self {
        let (home, http) = (Home::new(), client());
        let mut command = Command::new("chromedriver");
        command.arg("--port=0").env("TZ", "Europe/Berlin").env("TMPDIR", home.path(""));
        let driver = Process::spawn(&mut command, home.path("chromedriver.log"));
        let port = line_after(&driver, "started successfully on port ").await;
        let address = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--window-size=1400,1000",
            // With a pipe, the browser ends when its driver does.
            "--remote-debugging-pipe",
        ];
        // Chromium's sandbox refuses to run as root.
        let is_root = std::os::unix::fs::MetadataExt::uid(&home.path("").metadata().unwrap()) == 0;
        flags.extend(is_root.then_some("--no-sandbox"));
        let logs = json!({"browser": "ALL", "performance": "ALL"});
        let wanted = json!({"alwaysMatch": {"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": logs, "timeouts": {"script": 120_000}}});
        let mut browser = Self { session: address, http, _driver: driver, _home: home };
        let session = browser.post("", json!({"capabilities": wanted})).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.http.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let (status, mut reply) = (response.status(), response.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path} {body}: {}", reply["value"]["message"]);
        reply["value"].take()
    }

    /// The entries since it was last asked.
    async fn log(&self, kind: &str) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", json!({"type": kind})).await).unwrap()
    }

    /// The addresses asked for since it was last asked.
    pub async fn requests(&self) -> Vec<String> {
        let url = |entry: Value| {
            let event: Value = serde_json::from_str(entry["message"].as_str()?).ok()?;
            let is_browsers = event["message"]["params"]["documentURL"].as_str()?.starts_with("chrome");
            event["message"]["params"]["request"]["url"].as_str().filter(|_| !is_browsers).map(String::from)
        };
        self.log("performance").await.into_iter().filter_map(url).collect()
    }

    /// Loads the page afresh.
    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({"url": "data:,"})).await;
        self.post("/url", json!({"url": url})).await;
    }

    pub async fn open(&self, url: &str) {
        self.visit(url).await;
        self.wait(TIMELINE_IS_READ).await;
    }

    pub async fn back(&self) {
        self.post("/back", json!({})).await;
    }

    pub async fn prefer(&self, scheme: &str) {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": features})).await;
    }

    pub async fn value(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Returns the seconds since the page began to load, at the first frame in which `expression` holds.
    pub async fn wait(&self, expression: &str) -> f64 {
        let look = format!("const look = () => {expression} ? done(performance.now()) : requestAnimationFrame(look)");
        self.value(&format!("new Promise(done => {{ {look}; look() }})")).await.as_f64().unwrap() / 1000.0
    }

    /// The text of each of these elements that is displayed.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts = self.value(&format!("{all}.filter(e => e.checkVisibility()).map(e => e.innerText)")).await;
        serde_json::from_value(texts).unwrap()
    }

    /// Waits until the texts of these elements pass `check`.
    pub async fn until(&self, selector: &str, check: impl Fn(&[String]) -> bool) {
        let began = std::time::Instant::now();
        loop {
            let texts = self.texts(selector).await;
            if check(&texts) {
                return;
            }
            assert!(began.elapsed().as_secs() < 40, "{selector} still shows {texts:#?}");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    pub async fn sees(&self, selector: &str, text: &str) {
        println!("looking in {selector} for {text}");
        self.until(selector, |texts| texts.iter().any(|shown| shown.contains(text))).await;
    }

    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keys", "actions": strokes.collect::<Value>()});
        self.post("/actions", json!({"actions": [keyboard]})).await;
    }

    /// The point in the window that is `share` of the way across the timeline, on the row of `name`.
    pub async fn spot(&self, name: &str, share: f64) -> [i64; 2] {
        let row =
            format!("[...document.querySelectorAll('.row')].find(row => row.ariaLabel.startsWith({}))", json!(name));
        let boxes = format!("[{row}, document.querySelector('#bars')].map(e => e.getBoundingClientRect())");
        let place =
            format!("(([row, bars]) => [bars.x + bars.width * {share}, row.y + row.height / 2].map(Math.round))");
        serde_json::from_value(self.value(&format!("{place}({boxes})")).await).unwrap()
    }

    /// The colour that is drawn on a lane, above its text.
    pub async fn colour(&self, [x, y]: [i64; 2]) -> String {
        let pixel = format!(
            "(c => c.getContext('2d').getImageData({x} - c.getBoundingClientRect().x, {y} - 6 - c.getBoundingClientRect().y, 1, 1))"
        );
        let copy = "(bars => { const c = bars.cloneNode(); c.getContext('2d').drawImage(bars, 0, 0); \
                    c.getBoundingClientRect = () => bars.getBoundingClientRect(); return c })";
        let data = self.value(&format!("[...{pixel}({copy}(document.querySelector('#bars'))).data]")).await;
        let [red, green, blue, _]: [u8; 4] = serde_json::from_value(data).unwrap();
        format!("#{red:02x}{green:02x}{blue:02x}")
    }

    async fn mouse(&self, actions: Value) {
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]})).await;
    }

    pub async fn hover(&self, at: [i64; 2]) {
        self.mouse(json!([move_to(at)])).await;
    }

    pub async fn drag(&self, from: [i64; 2], to: [i64; 2]) {
        let [down, up] = ["pointerDown", "pointerUp"].map(|kind| json!({"type": kind, "button": 0}));
        self.mouse(json!([move_to(from), down, move_to(to), up])).await;
    }

    pub async fn click(&self, at: [i64; 2]) {
        self.drag(at, at).await;
    }

    pub async fn click_on(&self, selector: &str) {
        let place = format!("document.querySelector({}).getBoundingClientRect()", json!(selector));
        let middle =
            self.value(&format!("(b => [b.x + b.width / 2, b.y + b.height / 2].map(Math.round))({place})")).await;
        self.click(serde_json::from_value(middle).unwrap()).await;
    }
}

fn move_to([x, y]: [i64; 2]) -> Value {
    json!({"type": "pointerMove", "x": x, "y": y, "duration": 0})
}
