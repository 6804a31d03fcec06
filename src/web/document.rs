//! The page as one HTML document, and the policy that lets a browser run that and fetch nothing from elsewhere.

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use sha2::{Digest, Sha256};

pub const DOCTYPE: &str = "<!doctype html>";

const HTML: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");

/// Each comes after those that it imports.
const MODULES: &[&str] = &[
    include_str!("page/dom.js"),
    include_str!("page/time.js"),
    include_str!("page/view.js"),
    include_str!("page/model.js"),
    include_str!("page/source.js"),
    include_str!("page/rows.js"),
    include_str!("page/paint.js"),
    include_str!("page/tip.js"),
    include_str!("page/chart.js"),
    include_str!("page/fleet.js"),
    include_str!("page/why.js"),
    include_str!("page/main.js"),
];

pub struct Document {
    pub html: String,
    pub policy: String,
}

impl Document {
    pub fn served() -> Self {
        Self::new("'self'", "")
    }

    pub fn holding(json: &str) -> Self {
        // In JSON `<` can stand only in a string, where its escape means the same and cannot end the element.
        Self::new("'none'", &json.replace('<', "\\u003c"))
    }

    fn new(may_ask: &str, data: &str) -> Self {
        // With their imports left out, the modules make one that needs no other file.
        let script = MODULES.iter().flat_map(|module| module.lines()).filter(|l| !l.starts_with("import ")).join("\n");
        let [script_hash, style_hash] = [&script, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
        let policy = format!(
            "default-src 'none'; script-src 'sha256-{script_hash}'; style-src 'sha256-{style_hash}'; img-src data:; \
             connect-src {may_ask}; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
        );
        let head =
            format!("<meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n<style>{STYLE}</style>");
        let tail = format!(
            "<script id=\"data\" type=\"application/json\">{data}</script>\n<script type=\"module\">{script}</script>"
        );
        Self { html: HTML.replacen("<!-- head -->", &head, 1).replacen("<!-- tail -->", &tail, 1), policy }
    }
}
