// What is being looked at. All of it stands in the address, so a link shows a colleague the same thing.

import { DAY, rfc3339, SECOND, UNITS, Zone } from "./time.js";

const KEYS = /** @type {const} */ (["since", "until", "q", "show", "why", "tz"]);
const LENGTH = /^(\d{1,6})([dhms])$/;

/** @typedef {Record<(typeof KEYS)[number], string>} View An empty value is the default. */
/** @typedef {import("./time.js").Range} Range */

/** @returns {View} */
export function currentView() {
  const given = new URLSearchParams(location.hash.slice(1));
  return /** @type {View} */ (Object.fromEntries(KEYS.map((key) => [key, given.get(key) ?? ""])));
}

/** @param {Partial<View>} changes */
export function linkTo(changes) {
  const set = Object.entries({ ...currentView(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(set).toString().replaceAll("%3A", ":")}`;
}

/**
 * @param {Partial<View>} changes
 * @param {boolean} isSmall Then the Back button passes over it.
 */
export function go(changes, isSmall = false) {
  if (isSmall) location.replace(linkTo(changes));
  else location.hash = linkTo(changes);
}

/** @param {string} text */
export const isLength = (text) => LENGTH.test(text);

/** @param {View} view */
export const zoneOf = (view) => new Zone(view.tz.toLowerCase() === "utc");

/**
 * @param {View} view
 * @param {Range} record The time that the record covers.
 * @param {number} usual How long the range is when the view does not say.
 * @returns {Range & { problem: string }}
 */
export function rangeOf(view, record, usual = DAY) {
  let problem = "";
  /** @type {(key: "since" | "until", from: number) => number | undefined} */
  const read = (key, from) => {
    const [, count, unit] = LENGTH.exec(view[key]) ?? [];
    const time = unit ? Math.max(from - Number(count) * UNITS[unit], record.since) : zoneOf(view).read(view[key]);
    if (!Number.isNaN(time)) return time;
    if (view[key]) problem = `${key}=${view[key]} is ignored: expected a time such as 2h or 2026-03-02T14:05:00Z.`;
    return undefined;
  };
  const until = read("until", record.until) ?? record.until;
  let since = read("since", until);
  if (since !== undefined && since > until) {
    problem = `since=${view.since} is ignored: it is later than ${view.until ? "until" : "the end of the record"}.`;
    since = undefined;
  }
  since ??= Math.max(until - usual, record.since);
  return { since: Math.min(since, until - SECOND), until, problem };
}

/**
 * The view of as much of `range` as the record has. One that reaches the record's end goes on following it.
 * @param {Range} range
 * @param {Range} record
 */
export function viewOf({ since, until }, record) {
  const length = Math.max(until - since, 2 * SECOND);
  const first = Math.max(Math.min(since, record.until - length), record.since);
  const last = Math.ceil((first + length) / SECOND) * SECOND;
  return { since: rfc3339(Math.floor(first / SECOND) * SECOND), until: last >= record.until ? "" : rfc3339(last) };
}

/**
 * With a little room on each side.
 * @param {number[]} times In order.
 * @returns {Range}
 */
export function around(times) {
  const [first, last] = [times[0], times[times.length - 1]];
  const room = Math.max((last - first) / 15, 2 * SECOND);
  return { since: first - room, until: last + room };
}
