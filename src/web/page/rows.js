// Which lanes are shown, and in what order.

import { eachStretch, newLane, OTHER, SIGNS, TROUBLES, within } from "./model.js";
import { MINUTE } from "./time.js";

/** @typedef {import("./model.js").Lane} Lane */
/** @typedef {import("./model.js").Model} Model */
/** @typedef {import("./time.js").Range} Range */
/** @typedef {{ lane: Lane, all: Lane[], members: Lane[] }} Group `members` are those of `all` that are wanted. */
/**
 * @typedef {object} Row
 * @property {string} kind `fleet`, `set`, `machine`, or `more` for the machines left out.
 * @property {string} key
 * @property {Lane} lane
 * @property {Group} group
 * @property {number} shown How many of the group's machines have a row.
 * @property {boolean} isTroubled
 * @property {number} top
 * @property {number} height
 */
/** @typedef {Map<string, "closed" | "few" | "whole">} Folds By the name of the set. */

export const NO_SET = "No set";
/** @type {Record<string, number>} */
const HEIGHTS = { fleet: 24, set: 34, machine: 20, more: 22 };
/** Past this many machines, each set at first shows only those to which most happened. */
const CROWD = 120;
/** Past this many sets as well, it shows only those in trouble. */
const MANY_SETS = 10;
const BY_NAME = new Intl.Collator("en", { numeric: true });
/** A launch, boot or drain that takes this long is in trouble. */
const LONG_WAIT = 10 * MINUTE;
const [ABSENT, QUIET, CHANGED, REMOVED, TROUBLED] = [0, 1, 2, 3, 4];
/** @type {Record<string, number>} */
const INTERESTS = { hold: TROUBLED + 1, condemn: TROUBLED, remove: REMOVED, terminate: REMOVED };
const BY_RANK = SIGNS.map(({ colour }) => INTERESTS[colour] ?? CHANGED);

/** @param {Lane} lane */
const setOf = (lane) => lane.names.set ?? NO_SET;

/** @type {(lane: Lane, range: Range) => number} */
function interestOf(lane, range) {
  let interest = ABSENT;
  eachStretch(lane.spans, range, ({ word, time }) => {
    const ofSet = time > range.since ? CHANGED : word === "0" ? ABSENT : QUIET;
    const ofMachine = word === "Running" ? QUIET : word === "Deleting" ? REMOVED : CHANGED;
    interest = Math.max(interest, lane.kind === "set" ? ofSet : TROUBLES.includes(word) ? TROUBLED : ofMachine);
  });
  eachStretch(lane.waits, range, ({ word }, from, to) => {
    interest = Math.max(interest, word === "held" ? INTERESTS.hold : to - from >= LONG_WAIT ? TROUBLED : CHANGED);
  });
  for (const { time, rank } of lane.marks) {
    if (range.since <= time && time <= range.until) interest = Math.max(interest, BY_RANK[rank]);
  }
  return interest;
}

/**
 * Takes a providerID, `node/NAME` and `namespace/NAME` as well as a bare name, as the command line does.
 * @param {string} typed
 */
export const bareName = (typed) => typed.trim().replace(/\.$/, "").toLowerCase().replace(/^.*\//s, "");

/**
 * Whether `name` is this lane's own: its machine's, its node's with or without the domain, and so on.
 * @type {(lane: Lane, name: string) => boolean}
 */
export function goesBy(lane, name) {
  if (!name) return false;
  const { node, instance, address } = lane.names;
  return [lane.name, node, node?.split(".")[0], instance, address].includes(name);
}

/**
 * By any part of any name or, if no name has it, of a reason.
 * @type {(lanes: Lane[], model: Model, range: Range, typed: string) => Lane[]}
 */
function search(lanes, model, range, typed) {
  const [name, words] = [bareName(typed), typed.trim().toLowerCase()];
  if (!words) return lanes;
  const has = (/** @type {string} */ known) => name !== "" && known.toLowerCase().includes(name);
  // `shop/db` is a pod in a reason, and not a part of an instance's id.
  const isNamed = (/** @type {Lane} */ lane) =>
    words.includes("/") ? goesBy(lane, name) : has(lane.name) || Object.values(lane.names).some(has);
  const named = lanes.filter(isNamed);
  if (named.length > 0) return named;
  const texts = new Set(model.texts.filter((text) => text.toLowerCase().includes(words)));
  return lanes.filter((lane) => {
    let found = within(lane.marks, range).some(({ word, text }) => texts.has(word) || texts.has(text));
    eachStretch(lane.waits, range, ({ text }) => {
      found ||= texts.has(text);
    });
    return found;
  });
}

/**
 * @param {Model} model
 * @param {Range} range
 * @param {import("./view.js").View} view
 * @param {Folds} folds
 */
export function arrange(model, range, view, folds) {
  const interests = model.lanes.map((lane) => interestOf(lane, range));
  const present = model.lanes.filter((lane) => interests[lane.id] > ABSENT);
  const least = view.show === "troubled" ? TROUBLED : view.show === "changed" ? CHANGED : QUIET;
  const lanes = search(present, model, range, view.q).filter((lane) => interests[lane.id] >= least);

  const everyone = present.filter((lane) => lane.kind === "machine");
  const bySet = Map.groupBy(everyone, setOf);
  const sets = new Map(model.lanes.filter((lane) => lane.kind === "set").map((lane) => [lane.name, lane]));
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const lane of lanes.filter((lane) => lane.kind !== "fleet")) {
    const name = lane.kind === "set" ? lane.name : setOf(lane);
    const group = groups.get(name) ?? {
      lane: sets.get(name) ?? newLane(-1, "set", name),
      all: bySet.get(name) ?? [],
      members: [],
    };
    if (lane.kind === "machine") group.members.push(lane);
    groups.set(name, group);
  }

  /** @type {Row[]} */
  const rows = [];
  let height = 0;
  /** @type {(kind: string, lane: Lane, group: Group, shown: number) => void} */
  const add = (kind, lane, group, shown) => {
    const key = `${kind}-${kind === "machine" ? lane.id : encodeURIComponent(lane.name)}`;
    rows.push({
      kind,
      key,
      lane,
      group,
      shown,
      isTroubled: interests[lane.id] >= TROUBLED,
      top: height,
      height: HEIGHTS[kind],
    });
    height += HEIGHTS[kind];
  };
  if (lanes[0]?.kind === "fleet") add("fleet", lanes[0], { lane: lanes[0], all: [], members: [] }, 0);
  const machines = lanes.filter((lane) => lane.kind === "machine");
  const few = machines.length > CROWD ? Math.max(3, Math.floor(CROWD / 4 / groups.size)) : CROWD;
  const chosen = bareName(view.why);
  for (const [name, group] of [...groups].sort(([a], [b]) => BY_NAME.compare(a, b))) {
    const fold = folds.get(name);
    const isTerse = !fold && machines.length > CROWD && groups.size > MANY_SETS;
    let shown = fold === "closed" ? [] : group.members;
    if (isTerse || (fold !== "whole" && shown.length > few + 1)) {
      const worthy = shown.filter((lane) => !isTerse || interests[lane.id] >= TROUBLED);
      const first = new Set(worthy.sort((a, b) => interests[b.id] - interests[a.id] || b.id - a.id).slice(0, few));
      shown = shown.filter((lane) => first.has(lane) || goesBy(lane, chosen));
    }
    add("set", group.lane, group, shown.length);
    for (const lane of shown) add("machine", lane, group, shown.length);
    if (shown.length > 0 && shown.length < group.members.length) add("more", group.lane, group, shown.length);
  }

  // These count machines, however often a command is tried.
  /** @type {import("./model.js").Stroke[]} */
  const marks = [];
  for (const lane of lanes) {
    let seen = 0;
    for (const mark of lane.marks) {
      const bit = 1 << mark.rank;
      if (mark.rank === OTHER || seen & bit || mark.time < range.since || mark.time > range.until) continue;
      marks.push(mark);
      if (lane.kind === "machine") seen |= bit;
    }
  }
  return { rows, height, lanes, machines, marks, total: everyone.length };
}

/** @typedef {ReturnType<typeof arrange>} Arrangement */
