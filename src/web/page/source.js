// Where answers come from: `machinist serve`, or the report that the page is part of.

import { part } from "./dom.js";
import { rfc3339 } from "./time.js";

/** @typedef {import("./model.js").Model} Model */
/** @typedef {import("./model.js").Excerpt} Excerpt */
/** @typedef {{ since?: number, until?: number }} Period */
/** @typedef {{ reason: string, held: boolean, since: string | null, count: number, names: string[] }} Wait */
/**
 * @typedef {object} Fleet
 * @property {number} seq
 * @property {string} time
 * @property {string} namespace
 * @property {string[]} warnings
 * @property {Record<string, number>} conditions
 * @property {number} sets
 * @property {Wait[]} waits
 * @property {number} waits_left_out
 */
/** @typedef {{ fleet: Fleet, begins: string, ends: string, live: boolean }} Summary */
/** @typedef {{ reading: number, excerpt: Excerpt, reached: string | null }} Update */
/**
 * @typedef {object} Line
 * @property {number} seq
 * @property {string} time
 * @property {string | null} action
 * @property {boolean} withheld
 * @property {string} text
 * @property {number} times
 * @property {string} last
 */
/** @typedef {{ answer: string, notes: string[], lines: Line[] }} Story */

/** The server has answered, and says why it cannot do what was asked. */
export class Refusal extends Error {}

/**
 * @param {string} what
 * @param {Period} period
 * @param {Record<string, string | number | undefined>} more
 */
async function ask(what, { since, until } = {}, more = {}) {
  const query = new URLSearchParams();
  for (const [key, time] of Object.entries({ since, until })) if (time !== undefined) query.set(key, rfc3339(time));
  for (const [key, value] of Object.entries(more)) if (value !== undefined) query.set(key, String(value));
  // A daemon whose disk hangs does not answer, and the page must not go on saying that it is live.
  const response = await fetch(`api/${what}?${query}`, what === "fleet" ? { signal: AbortSignal.timeout(20_000) } : {});
  if (!response.ok) throw new Refusal(await response.text());
  return response.json();
}

/**
 * @typedef {object} Source
 * @property {boolean} isReport
 * @property {() => Promise<Summary>} summary
 * @property {(period: Period, held: Model) => Promise<Update>} timeline
 * @property {(name: string, period: Period) => Promise<Story[]>} why
 */

/** @returns {Source} */
export function openSource() {
  const data = part("data").textContent;
  if (!data) {
    return {
      isReport: false,
      summary: () => ask("fleet"),
      timeline: (period, { reading, strokes, texts }) =>
        ask("timeline", period, { reading, strokes, texts: texts.length }),
      why: (name, period) => ask("why", period, { name }),
    };
  }
  /** @type {{ summary: Summary, excerpt: Excerpt, stories: Record<string, Story[]> }} */
  const { summary, excerpt, stories } = JSON.parse(data);
  return {
    isReport: true,
    summary: async () => summary,
    timeline: async (_, held) => ({
      reading: 0,
      excerpt: held.reading === 0 ? { texts: [], strokes: [] } : excerpt,
      reached: null,
    }),
    why: async (name) => {
      if (Object.hasOwn(stories, name)) return stories[name];
      throw new Refusal(`this report has no story of ${name}; \`machinist why\` tells it from the journal`);
    },
  };
}
