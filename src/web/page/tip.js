// What stood, and what was decided, under the pointer.

import { figure, fill, glyph, make, part, prose, swatch } from "./dom.js";
import { CONDITIONS, SIGNS, standingAt, within } from "./model.js";
import { graverFirst } from "./paint.js";

/** @typedef {import("./model.js").Stroke} Stroke */

const REACH_PIXELS = 6;
const MARKS_SHOWN = 4;

/** @type {(action: string, withheld: boolean) => string} */
export const actionText = (action, withheld) => (withheld ? `${action} (withheld)` : action);

/**
 * @param {[string, number][]} counts
 * @returns {HTMLElement[]}
 */
export const conditionTally = (counts) =>
  counts.map(([word, count]) => make("li.keyed", [swatch(word), CONDITIONS[word], make("b", [figure(count)])]));

/** @param {Stroke[]} marks */
export function markTally(marks) {
  const byAction = Map.groupBy(marks, ({ word, withheld }) => actionText(word, withheld));
  return [...byAction]
    .sort(([, a], [, b]) => graverFirst(a[0], b[0]))
    .map(([action, alike]) =>
      make("li.keyed", [glyph(SIGNS[alike[0].rank]), action, make("b", [figure(alike.length)])]),
    );
}

/**
 * @param {import("./rows.js").Row} row
 * @param {number} time
 */
function standing({ kind, lane, group }, time) {
  const [span, wait] = [standingAt(lane.spans, time), standingAt(lane.waits, time)];
  const waiting = wait && make("p", [make("b", [`${wait.word}: `]), ...prose(wait.text)]);
  if (kind !== "set") return [span && make("p.keyed", [swatch(span.word), CONDITIONS[span.word]]), waiting];
  const members = Map.groupBy(group.all, (member) => standingAt(member.spans, time)?.word);
  const present = Object.keys(CONDITIONS).filter((word) => members.has(word));
  return [
    span && make("p", [`replicas: ${span.word}${span.text && `, set by ${span.text}`}`]),
    make("ul", conditionTally(present.map((word) => [word, members.get(word)?.length ?? 0]))),
    waiting,
  ];
}

/**
 * @param {PointerEvent} pointer
 * @param {import("./paint.js").Scene} scene
 * @param {import("./paint.js").Scale} scale
 * @param {number} x
 * @param {import("./rows.js").Row} [row] None on the axis.
 */
export function showTip(pointer, { zone, shown, starts, known }, scale, x, row) {
  const time = scale.time(x);
  const near = { since: scale.time(x - REACH_PIXELS), until: scale.time(x + REACH_PIXELS) };
  const marks = within(row?.lane.marks ?? [], near);
  const gravest = new Set(marks.toSorted(graverFirst).slice(0, MARKS_SHOWN));
  /** @param {Stroke} mark */
  const line = ({ word, rank, withheld, time, text }) =>
    make("div", [
      make("p.keyed", [glyph(SIGNS[rank]), make("b", [actionText(word, withheld)]), zone.clock(time)]),
      make("p", prose(text)),
    ]);
  const tip = part("tip");
  fill(tip, [
    make("p.keyed", [row && make("b.name", [row.lane.name]), make("time", [zone.full(time)])]),
    ...(row && time >= known.since && time <= known.until ? standing(row, time) : []),
    !row && make("ul", markTally(within(shown.marks, near))),
    ...marks.filter((mark) => gravest.has(mark)).map(line),
    marks.length > gravest.size && make("small", [`and ${marks.length - gravest.size} more`]),
    ...within(starts, near).map(({ text }) => make("p", [make("small", [text])])),
  ]);
  tip.hidden = false;
  const fitsBelow = pointer.clientY + tip.offsetHeight + 24 < innerHeight;
  tip.style.left = `${Math.max(Math.min(pointer.clientX + 14, innerWidth - tip.offsetWidth - 8), 0)}px`;
  tip.style.top = `${fitsBelow ? pointer.clientY + 16 : Math.max(pointer.clientY - tip.offsetHeight - 12, 0)}px`;
}
