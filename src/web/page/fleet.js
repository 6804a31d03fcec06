// The side panel while nothing is chosen: the fleet, what waits in it, and what the range holds.

import { counted, figure, fill, glyph, make, part, prose, swatch } from "./dom.js";
import { CONDITIONS, eachStretch, SIGNS } from "./model.js";
import { lasting, MINUTE } from "./time.js";
import { conditionTally, markTally } from "./tip.js";
import { linkTo } from "./view.js";

/** @typedef {import("./model.js").Lane} Lane */

const LONGEST_SHOWN = 6;
const NAMES_SHOWN = 3;

export function showLegend() {
  fill(part("legend"), [
    ...Object.entries(CONDITIONS).map(([word, title]) => make("li.keyed", [swatch(word), title])),
    ...SIGNS.map((sign) => make("li.keyed", [glyph(sign), sign.title])),
  ]);
}

/** @type {(wait: { reason: string, held: boolean, count: number, names: string[] }, when: string) => HTMLElement} */
function waitItem({ reason, held, count, names }, when) {
  const links = names.slice(0, NAMES_SHOWN).map((name) => make("a.name", [name], { href: linkTo({ why: name }) }));
  const rest = count - links.length;
  return make(held ? "li.wait.held" : "li.wait", [
    make("p", prose(reason)),
    make("p", [make("small", [`${figure(count)} ${held ? "held" : "waiting"}${when}`])]),
    make("p", [...links, rest > 0 && make("a", [`${figure(rest)} more`], { href: linkTo({ q: reason }) })]),
  ]);
}

/**
 * @param {import("./source.js").Summary} summary
 * @param {import("./time.js").Zone} zone
 */
export function showFleet({ fleet, live, ends }, zone) {
  /** @type {[string, number][]} */
  const counts = Object.keys(CONDITIONS).flatMap((word) =>
    fleet.conditions[word] ? [[word, fleet.conditions[word]]] : [],
  );
  const shares = counts.map(([word, count]) => {
    const share = make("span");
    Object.assign(share.style, { flexGrow: count, background: `var(--${word})` });
    return share;
  });
  const [total, end] = [counts.reduce((sum, [, count]) => sum + count, 0), Date.parse(ends)];
  fill(part("fleet"), [
    make("h2", [live ? "The fleet now" : `The fleet at ${zone.full(end)}`]),
    make("p", [make("span.figure", [counted(total, "machine")]), make("small", [` in ${counted(fleet.sets, "set")}`])]),
    total > 0 && make("div.shares", shares),
    make("ul.tally", conditionTally(counts)),
    ...fleet.warnings.map((warning) => make("p.warning", prose(warning))),
  ]);

  /** @param {number} time */
  const since = (time) => ` since ${zone.date(time) === zone.date(end) ? zone.clock(time) : zone.full(time)}`;
  const waits = fleet.waits.map((wait) => waitItem(wait, wait.since ? since(Date.parse(wait.since)) : ""));
  fill(part("waiting"), [
    make("h2", [live ? "Waiting now" : "Waiting then"]),
    waits.length > 0 ? make("ul", waits) : make("p", ["Nothing is waiting."]),
    fleet.waits_left_out > 0 &&
      make("p", prose(`\`machinist status\` lists ${counted(fleet.waits_left_out, "more reason")}.`)),
  ]);
}

/** @param {import("./paint.js").Scene} scene */
export function showDigest({ shown, known }) {
  /** @type {Map<string, { held: boolean, longest: number, lanes: Map<Lane, number> }>} */
  const alike = new Map();
  for (const lane of shown.lanes) {
    eachStretch(lane.waits, known, ({ word, text }, from, to) => {
      if (to - from < MINUTE && word !== "held") return;
      const wait = alike.get(text) ?? { held: word === "held", longest: 0, lanes: new Map() };
      wait.longest = Math.max(wait.longest, to - from);
      alike.set(text, wait);
      wait.lanes.set(lane, Math.max(wait.lanes.get(lane) ?? 0, to - from));
    });
  }
  const longest = [...alike].sort(([, a], [, b]) => b.longest - a.longest).slice(0, LONGEST_SHOWN);
  const waits = longest.map(([reason, { held, longest, lanes }]) => {
    const names = [...lanes].sort(([, a], [, b]) => b - a).map(([lane]) => lane.name);
    // In whole minutes, or a wait that goes on would rewrite this each second.
    const length = lasting(longest < MINUTE ? longest : longest - (longest % MINUTE));
    return waitItem({ reason, held, count: names.length, names }, `, for ${names.length > 1 ? "up to " : ""}${length}`);
  });
  fill(part("digest"), [
    make("h2", ["In this range"]),
    shown.marks.length > 0 ? make("ul.tally", markTally(shown.marks)) : make("p", ["No launch, hold or removal."]),
    waits.length > 0 && make("h2", ["Longest waits"]),
    waits.length > 0 && make("ul", waits),
  ]);
}
