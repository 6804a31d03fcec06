// Follows the record, and shows it as the address says.

import { Chart } from "./chart.js";
import { counted, figure, fill, find, make, part } from "./dom.js";
import { showDigest, showFleet, showLegend } from "./fleet.js";
import { Model } from "./model.js";
import { arrange, bareName, goesBy } from "./rows.js";
import { openSource, Refusal } from "./source.js";
import { DAY, rfc3339, SECOND } from "./time.js";
import { currentView, go, isLength, linkTo, rangeOf, viewOf, zoneOf } from "./view.js";
import { Why } from "./why.js";

/** @typedef {import("./time.js").Range} Range */
/** @typedef {import("./source.js").Summary} Summary */

const RANGES = ["15m", "1h", "6h", "1d", "7d"];
const LOOK_EVERY = SECOND;
/** While the timeline comes in, drawing would take the time that reading needs. */
const DRAW_EVERY = SECOND / 2;
/** What the server has refused is likely to be refused again. */
const LOOK_AFTER_REFUSAL = 30 * SECOND;

const source = openSource();
const searchBox = find("search", HTMLInputElement);
const showBox = find("show", HTMLSelectElement);
const chart = new Chart({ zoom, refold: render });
const why = new Why(source, render);

/** @type {Summary | undefined} */
let summary;
let model = new Model();
/** While the timeline is being read, the time that it has reached. */
let reached = /** @type {number | undefined} */ (0);
/** @type {unknown} */
let failure;
/** The name whose lane has been brought into sight. */
let revealed = "";
let wake = () => {};

/** @type {(summary: Summary) => Range} */
const recordOf = ({ begins, ends }) => ({ since: Date.parse(begins), until: Date.parse(ends) });

/** @param {Summary} summary */
const shownRange = (summary) => rangeOf(currentView(), recordOf(summary), source.isReport ? Infinity : DAY);

/** @type {(range: Range, isSmall?: boolean) => void} */
function zoom(range, isSmall) {
  if (summary) go(viewOf(range, recordOf(summary)), isSmall);
}

function render() {
  const problem = part("problem");
  const lost = failure instanceof Refusal ? failure.message : "machinist serve does not answer. Trying again.";
  problem.textContent = failure ? lost : summary ? shownRange(summary).problem : "";
  problem.hidden = !problem.textContent;
  if (!summary) return;

  const [view, record, range] = [currentView(), recordOf(summary), shownRange(summary)];
  const known = { since: Math.max(range.since, record.since), until: Math.min(range.until, reached ?? record.until) };
  if (reached !== undefined) known.until = Math.max(known.until, known.since);
  const isEmpty = known.until < known.since;
  const shown = arrange(isEmpty ? new Model() : model, known, view, chart.folds);
  const scene = { range, known, zone: zoneOf(view), shown, starts: model.starts };
  chart.scene = scene;
  showControls(view, scene, summary);
  showFleet(summary, scene.zone);
  showDigest(scene);
  why.show(view, model, scene, record, summary.live);
  chart.draw();
  const chosen = bareName(view.why);
  if (chosen !== revealed && (!chosen || chart.reveal(({ kind, lane }) => kind !== "more" && goesBy(lane, chosen)))) {
    revealed = chosen;
  }
}

/** @type {(view: import("./view.js").View, scene: import("./paint.js").Scene, summary: Summary) => void} */
function showControls(view, { range, zone, shown }, { live, fleet, begins, ends }) {
  const [first, last] = [begins, ends].map((time) => zone.full(Date.parse(time)));
  const stopped = source.isReport ? `Report of ${first} to ${last}` : `Not live: the record ends at ${last}`;
  fill(part("standing"), [failure ? "Out of date" : live ? "● Live" : stopped]);
  part("standing").classList.toggle("live", live && !failure);
  fill(part("namespace"), [fleet.namespace]);
  document.title = [view.why, "machinist"].filter(Boolean).join(" · ");

  const some = shown.machines.length < shown.total ? `${figure(shown.machines.length)} of ` : "";
  fill(part("count"), [
    `${some}${counted(shown.total, "machine")} in range${reached === undefined || failure ? "" : ", reading…"}`,
  ]);
  fill(part("day"), [`${zone.date(range.since)} ${zone.name(range.since)}`]);
  part("lanes").ariaBusy = String(reached !== undefined);
  part("empty").hidden = shown.rows.length > 0 || reached !== undefined;
  const further = view.q && !source.isReport ? " Enter in the search box looks through the whole record." : "";
  const nothing = `Nothing is on the record in this range. It runs from ${first} to ${last}.`;
  fill(part("empty"), [shown.total > 0 ? `Nothing in this range matches.${further}` : nothing]);

  const links = (source.isReport ? ["All"] : RANGES).map((label) => {
    const since = label === "All" || label === "1d" ? "" : label;
    const isCurrent = !view.until && [since, label].includes(view.since);
    return make("a.button", [label], {
      href: linkTo({ since, until: "" }),
      ...(isCurrent && { "aria-current": "true" }),
    });
  });
  fill(part("ranges"), links);
  for (const end of /** @type {const} */ (["since", "until"])) {
    const input = find(end, HTMLInputElement);
    if (document.activeElement !== input) input.value = input.defaultValue = zone.full(range[end]);
  }
  if (document.activeElement !== searchBox) searchBox.value = view.q;
  showBox.value = view.show;
  part("zone").ariaPressed = String(zone.isUtc);
}

/** Shows the fleet as soon as it is known, and the timeline as it comes. Says whether the view is still the same. */
async function look() {
  const [address, before] = [location.hash, JSON.stringify(summary)];
  summary = await source.summary();
  // An end that moved with the present would have the whole range read afresh each second.
  if (isLength(currentView().until)) go({ until: rfc3339(shownRange(summary).until) }, true);
  if (model.reading === undefined) render();
  let drawn = -Infinity;
  do {
    const range = shownRange(summary);
    const update = await source.timeline({ ...range, until: currentView().until ? range.until : undefined }, model);
    const isNews =
      failure || reached !== undefined || update.reading !== model.reading || update.excerpt.strokes.length > 0;
    if (update.reading !== model.reading) model = new Model(update.reading);
    model.add(update.excerpt);
    [reached, failure] = [update.reached ? Date.parse(update.reached) : undefined, undefined];
    if (reached !== undefined && performance.now() - drawn < DRAW_EVERY) continue;
    drawn = performance.now();
    if (isNews || JSON.stringify(summary) !== before) render();
  } while (reached !== undefined);
  return address === location.hash;
}

async function follow() {
  for (;;) {
    const isSettled = await look().catch((error) => {
      failure = error;
      render();
      return true;
    });
    if (!isSettled) continue;
    await new Promise((resolve) => {
      wake = () => resolve(undefined);
      if (!source.isReport) setTimeout(wake, failure instanceof Refusal ? LOOK_AFTER_REFUSAL : LOOK_EVERY);
    });
  }
}

/** @param {KeyboardEvent} event */
function searchKey(event) {
  if (event.key !== "Enter" && event.key !== "ArrowDown") return;
  event.preventDefault();
  render();
  const [name, shown] = [bareName(searchBox.value), chart.scene?.shown];
  const only = shown?.machines.length === 1 ? shown.machines[0] : undefined;
  const lane = shown?.lanes.find((lane) => goesBy(lane, name)) ?? only;
  if (event.key === "Enter" && name && (lane || !shown?.rows.length)) go({ why: lane?.name ?? name });
  if (chart.reveal((row) => (lane ? row.lane === lane : row === shown?.rows[0]))) part("lanes").focus();
}

/** @param {KeyboardEvent} event */
function pageKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !summary) return;
  if (event.key === "Escape") {
    const isClearing = event.target === searchBox || !currentView().why;
    go(isClearing ? { q: "" } : { why: "" });
    part("lanes").focus();
    return;
  }
  if (event.target instanceof HTMLInputElement || event.target instanceof HTMLSelectElement) return;
  /** @type {Record<string, [number, number] | undefined>} How far each end moves, in lengths of the range. */
  const moves = {
    ArrowLeft: [-0.25, -0.25],
    ArrowRight: [0.25, 0.25],
    "+": [0.25, -0.25],
    "=": [0.25, -0.25],
    "-": [-0.5, 0.5],
  };
  const [move, { since, until }] = [moves[event.key], shownRange(summary)];
  if (move) zoom({ since: since + move[0] * (until - since), until: until + move[1] * (until - since) }, true);
  else if (event.key === "0") go({ since: "", until: "" });
  else if (event.key === "/") {
    searchBox.focus();
    searchBox.select();
  } else return;
  event.preventDefault();
}

addEventListener("hashchange", () => {
  render();
  wake();
});
addEventListener("keydown", pageKey);
searchBox.addEventListener("keydown", searchKey);
searchBox.addEventListener("input", () => go({ q: searchBox.value }, true));
showBox.addEventListener("change", () => go({ show: showBox.value }));
part("zone").addEventListener("click", () => go({ tz: zoneOf(currentView()).isUtc ? "" : "utc" }));
for (const end of /** @type {const} */ (["since", "until"])) {
  const input = find(end, HTMLInputElement);
  input.addEventListener("change", () => {
    // A bare time of day keeps its date. What is no time goes into the address as typed: 2h, or an error.
    const typed = input.value.trim();
    const text = /^\d\d?:/.test(typed) ? `${input.defaultValue.slice(0, 10)} ${typed.replace(/^\d:/, "0$&")}` : typed;
    const time = zoneOf(currentView()).read(text);
    go({ [end]: Number.isNaN(time) ? typed : rfc3339(time) });
  });
  input.addEventListener("keydown", ({ key }) => key === "Enter" && part("lanes").focus());
}
showLegend();
part("lanes").focus();
follow();
