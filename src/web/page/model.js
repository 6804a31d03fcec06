// The timeline's lanes, built from the strokes that src/history/timeline/sheet.rs sends, and what each word looks like.

/** @typedef {import("./time.js").Range} Range */
/** @typedef {{ seq: number, time: number, word: string, text: string, withheld: boolean, rank: number }} Stroke */
/** @typedef {{ texts: string[], strokes: number[] }} Excerpt */
/**
 * @typedef {object} Lane
 * @property {number} id
 * @property {string} kind `fleet`, `set` or `machine`.
 * @property {string} name
 * @property {Record<string, string>} names Its set, node, instance and address.
 * @property {Stroke[]} spans Each lasts until the next: a machine's conditions, or a set's replicas.
 * @property {Stroke[]} waits Each lasts until the next.
 * @property {Stroke[]} marks
 */

/** @type {Record<string, string>} */
export const CONDITIONS = {
  Provisioning: "Provisioning",
  Provisioned: "Provisioned",
  Running: "Running",
  NotReady: "Node not Ready",
  Stopped: "Stopped",
  Deleting: "Deleting",
  Failed: "Failed",
};
export const TROUBLES = ["Failed", "NotReady", "Stopped"];

/** Gravest first, for where marks would overlap. A shape is an SVG path within 5 of the origin. */
export const SIGNS = [
  {
    colour: "terminate",
    title: "Terminate",
    shape: "M-4.6-3-3-4.6 0-1.6 3-4.6 4.6-3 1.6 0 4.6 3 3 4.6 0 1.6-3 4.6-4.6 3-1.6 0z",
    actions: ["terminate"],
  },
  { colour: "hold", title: "Hold", shape: "M-4-4.5h3v9h-3zM1-4.5h3v9h-3z", actions: ["hold"] },
  { colour: "remove", title: "Remove", shape: "M-4.8-4H4.8L0 4.6z", actions: ["remove", "retire"] },
  { colour: "condemn", title: "Condemn, fail", shape: "M0-5 5 0 0 5-5 0z", actions: ["condemn", "fail", "reject"] },
  { colour: "launch", title: "Launch", shape: "M-4.8 4H4.8L0-4.6z", actions: ["launch"] },
  { colour: "other", title: "Other", shape: "M-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0-4.4 0", actions: [] },
];
export const OTHER = SIGNS.length - 1;
const RANKS = new Map(SIGNS.flatMap(({ actions }, rank) => actions.map((action) => [action, rank])));

/**
 * Its place in `SIGNS`.
 * @param {string} action
 */
export const rankOf = (action) => RANKS.get(action) ?? OTHER;

const [NAME, CONDITION, WAIT, WITHHELD, REPLICAS, START] = [0, 1, 2, 4, 5, 6];

/** @type {(id: number, kind: string, name: string) => Lane} */
export const newLane = (id, kind, name) => ({ id, kind, name, names: {}, spans: [], waits: [], marks: [] });

export class Model {
  /** @param {number} [reading] The server's name for what this is a copy of. */
  constructor(reading) {
    this.reading = reading;
    /** @type {string[]} */
    this.texts = [];
    this.strokes = 0;
    this.lanes = [newLane(0, "fleet", "Fleet")];
    /** @type {Stroke[]} */
    this.starts = [];
    this.latest = 0;
  }

  /** @param {Excerpt} excerpt */
  add({ texts, strokes }) {
    this.texts = this.texts.concat(texts);
    for (let at = 0, seq = 0, time = 0; at < strokes.length; at += 6) {
      seq += strokes[at];
      time += strokes[at + 1];
      // A clock can be set back, but a lane must run forward.
      this.latest = Math.max(this.latest, time);
      const [id, kind] = [strokes[at + 2], strokes[at + 3]];
      const [word, text] = [this.texts[strokes[at + 4]], this.texts[strokes[at + 5]]];
      const stroke = { seq, time: this.latest, word, text, withheld: kind === WITHHELD, rank: rankOf(word) };
      const lane = this.lanes[id];
      if (!lane) this.lanes[id] = newLane(id, word, text);
      else if (kind === NAME) lane.names[word] = text;
      else if (kind === CONDITION || kind === REPLICAS) lane.spans.push(stroke);
      else if (kind === WAIT) lane.waits.push(stroke);
      else if (kind === START) this.starts.push(stroke);
      else lane.marks.push(stroke);
    }
    this.strokes += strokes.length / 6;
  }
}

/**
 * Visits each stretch that touches `range`, with its ends cut to it.
 * @param {Stroke[]} strokes
 * @param {Range} range
 * @param {(stroke: Stroke, from: number, to: number) => void} visit
 */
export function eachStretch(strokes, { since, until }, visit) {
  for (let at = 0; at < strokes.length && strokes[at].time <= until; at++) {
    const [stroke, end] = [strokes[at], strokes[at + 1]?.time ?? until];
    if (stroke.word && end >= since) visit(stroke, Math.max(stroke.time, since), Math.min(end, until));
  }
}

/** @type {(strokes: Stroke[], range: Range) => Stroke[]} */
export const within = (strokes, { since, until }) => strokes.filter(({ time }) => since <= time && time <= until);

/** @type {(strokes: Stroke[], time: number) => Stroke | undefined} */
export function standingAt(strokes, time) {
  const last = strokes.findLast((stroke) => stroke.time <= time);
  return last?.word ? last : undefined;
}
