// The side panel for one name: the same answer and chain as `machinist why`.

import { fill, glyph, make, part, prose } from "./dom.js";
import { rankOf, SIGNS, within } from "./model.js";
import { bareName, goesBy } from "./rows.js";
import { Refusal } from "./source.js";
import { lasting, rfc3339, SECOND } from "./time.js";
import { actionText } from "./tip.js";
import { around, linkTo, viewOf } from "./view.js";

/** @typedef {import("./source.js").Story} Story */
/** @typedef {import("./source.js").Line} Line */
/** @typedef {import("./model.js").Lane} Lane */
/** @typedef {import("./paint.js").Scene} Scene */

const SEEN = {
  colour: "other",
  shape: "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0M-2 0a2 2 0 1 1 4 0a2 2 0 1 1-4 0",
};
const OWN_LINES_SHOWN = 200;

/** @type {(lines: Line[], zone: Scene["zone"]) => HTMLElement} */
function chain(lines, zone) {
  let day = "";
  const items = lines.map(({ seq, time, action, withheld, text, times, last }) => {
    const [at, before] = [Date.parse(time), day];
    day = zone.date(at);
    const clock = `${day === before ? "" : `${day} `}${zone.civil(at).slice(11, 22)}`;
    const repeats =
      times > 1 && make("small", [` (${times} times in ${lasting(Math.max(Date.parse(last) - at, SECOND))})`]);
    return make("li", [
      glyph(action ? SIGNS[rankOf(action)] : SEEN),
      make("p.keyed", [
        make("time", [clock], { datetime: time }),
        action ? make("b", [actionText(action, withheld)]) : undefined,
        make("small", [`#${seq}`]),
      ]),
      make("p", [...prose(text), repeats]),
    ]);
  });
  return make("ol.chain", items);
}

/**
 * For a lane that has no story.
 * @type {(lane: Lane, scene: Scene) => Line[]}
 */
function ownLines(lane, { range }) {
  const waits = lane.waits.filter(({ word }) => word).map((wait) => ({ ...wait, word: "requeue" }));
  const strokes = within([...lane.marks, ...waits], range).sort((a, b) => a.seq - b.seq);
  return strokes.slice(-OWN_LINES_SHOWN).map(({ seq, time, word, withheld, text }) => {
    return { seq, time: rfc3339(time), action: word, withheld, text, times: 1, last: rfc3339(time) };
  });
}

export class Why {
  /** What was last asked, with all that could change its answer. */
  #asked = "";
  #name = "";
  #isAsking = false;
  /** A slow question is not soon asked again by itself, since the server answers one at a time. */
  #restsUntil = 0;
  /** @type {Story[] | string | undefined} A string says why there are none. */
  #answer;

  /**
   * @param {import("./source.js").Source} source
   * @param {() => void} answered
   */
  constructor(source, answered) {
    this.source = source;
    this.answered = answered;
  }

  /** @type {(name: string, period: import("./source.js").Period) => Promise<void>} */
  async #ask(name, period) {
    const began = performance.now();
    this.#isAsking = true;
    const answer = await this.source.why(name, period).catch((error) => {
      if (error instanceof Refusal) return error.message;
      this.#asked = "";
      return undefined;
    });
    const took = performance.now() - began;
    [this.#isAsking, this.#restsUntil] = [false, took > SECOND ? began + 10 * took : 0];
    if (name === this.#name) this.#answer = answer ?? this.#answer;
    if (answer) this.answered();
  }

  /**
   * @param {import("./view.js").View} view
   * @param {import("./model.js").Model} model
   * @param {Scene} scene
   * @param {import("./time.js").Range} record
   * @param {boolean} live
   */
  show(view, model, scene, record, live) {
    [part("why").hidden, part("overview").hidden] = [!view.why, Boolean(view.why)];
    const bare = bareName(view.why);
    const lane = model.lanes.findLast((lane) => lane.name === view.why || goesBy(lane, bare));
    const name = this.source.isReport ? (lane?.name ?? bare) : view.why;
    if (name !== this.#name) {
      [this.#name, this.#answer, this.#asked] = [name, undefined, ""];
      part("why").parentElement?.scrollTo(0, 0);
    }
    if (!name) return;

    // A machine's story is told whole. A set's has no end, so the range chooses its lines.
    const isSet = lane?.kind === "set";
    const period = isSet ? { since: scene.range.since, until: view.until ? scene.range.until : undefined } : {};
    const strokes = lane ? lane.spans.length + lane.waits.length + lane.marks.length : 0;
    const news = performance.now() < this.#restsUntil ? [] : [live, isSet ? model.strokes : strokes];
    const question = JSON.stringify([name, isSet && [view.since, view.until]]);
    const isDue = !this.#asked.startsWith(question) || (news.length > 0 && this.#asked !== question + news);
    if (lane?.kind === "fleet") this.#answer = "These decisions concern no one machine or set.";
    else if (isDue && !this.#isAsking) {
      this.#asked = question + news;
      this.#ask(name, period);
    }

    const answer = this.#answer;
    const stories = Array.isArray(answer) ? answer : [];
    const lines = typeof answer === "string" && lane ? ownLines(lane, scene) : stories.flatMap(({ lines }) => lines);
    const times = lines.flatMap(({ time, last }) => [time, last].map(Date.parse)).sort((a, b) => a - b);
    const names = Object.entries(lane?.names ?? {}).flatMap(([kind, name]) => [
      make("dt", [kind]),
      make("dd.name", [kind === "set" ? make("a", [name], { href: linkTo({ why: name }) }) : name]),
    ]);
    fill(part("subject"), [
      make("div.heading", [
        make("h2", [lane?.name ?? name]),
        times.length > 0 && make("a.button", ["Zoom to it"], { href: linkTo(viewOf(around(times), record)) }),
        make("a.button", ["Close"], { href: linkTo({ why: "" }) }),
      ]),
      names.length > 0 && make("dl", names),
    ]);
    fill(part("stories"), [
      answer === undefined && make("p", [make("small", ["Reading the record…"])]),
      typeof answer === "string" && make("article", [make("p.answer", prose(answer)), chain(lines, scene.zone)]),
      stories.length > 1 && make("p", [`${stories.length} machines have had this name; the oldest comes first.`]),
      ...stories.map(({ answer, notes, lines }) =>
        make("article", [
          make("p.answer", prose(answer)),
          ...notes.map((note) => make("p", prose(note))),
          chain(lines, scene.zone),
        ]),
      ),
    ]);
  }
}
