// Draws the time axis, and the rows that are in sight, on canvases.

import { CONDITIONS, eachStretch, OTHER, SIGNS, TROUBLES, within } from "./model.js";

/** @typedef {import("./model.js").Stroke} Stroke */
/** @typedef {import("./rows.js").Row} Row */
/** @typedef {import("./rows.js").Group} Group */
/** @typedef {import("./time.js").Range} Range */
/**
 * @typedef {object} Scene
 * @property {Range} range What the axis covers.
 * @property {Range} known The part of it that is on the record and has been read.
 * @property {import("./time.js").Zone} zone
 * @property {import("./rows.js").Arrangement} shown
 * @property {Stroke[]} starts
 */

/** Room at each side for a mark at the very end. */
const INSET = 10;
const BAR = 14;
const BIN = 6;
const AXIS = 22;
const PATHS = SIGNS.map(({ shape }) => new Path2D(shape));
/** From the ground up: trouble is easiest to measure against a straight line. */
const STACK = [...TROUBLES, "Deleting", "Provisioning", "Provisioned", "Running"];

export class Scale {
  /**
   * @param {Range} range
   * @param {number} width
   */
  constructor(range, width) {
    this.since = range.since;
    this.width = width;
    this.perPixel = (range.until - range.since) / Math.max(width - 2 * INSET, 1);
  }

  /** @param {number} time */
  x(time) {
    return INSET + (time - this.since) / this.perPixel;
  }

  /** @param {number} x */
  time(x) {
    return Math.round(this.since + (x - INSET) * this.perPixel);
  }
}

/** @type {WeakMap<Group, Float64Array[]>} */
const censuses = new WeakMap();

/**
 * For each condition in `STACK`, the mean number of the group's machines in it during each pixel.
 * @type {(group: Group, scale: Scale, range: Range) => Float64Array[]}
 */
function census(group, scale, range) {
  const held = censuses.get(group);
  if (held?.[0].length === scale.width + 2) return held;
  const counts = STACK.map(() => new Float64Array(scale.width + 2));
  /** @type {(steps: Float64Array, x: number, by: number) => void} */
  const step = (steps, x, by) => {
    const whole = Math.floor(x);
    steps[whole] += by * (1 - x + whole);
    steps[whole + 1] += by * (x - whole);
  };
  for (const lane of group.all) {
    eachStretch(lane.spans, range, ({ word }, from, to) => {
      step(counts[STACK.indexOf(word)], scale.x(from), 1);
      step(counts[STACK.indexOf(word)], scale.x(to), -1);
    });
  }
  for (const steps of counts) for (let x = 1; x < steps.length; x++) steps[x] += steps[x - 1];
  censuses.set(group, counts);
  return counts;
}

export class Painter {
  /**
   * Clears the canvas.
   * @param {HTMLCanvasElement} canvas
   * @param {Scene} scene
   * @param {Scale} scale
   * @param {number} height
   */
  constructor(canvas, scene, scale, height) {
    [canvas.width, canvas.height] = [scale.width * devicePixelRatio, height * devicePixelRatio];
    Object.assign(canvas.style, { width: `${scale.width}px`, height: `${height}px` });
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const names = [...Object.keys(CONDITIONS), ...SIGNS.map(({ colour }) => colour)];
    const colours = [...names, "paper", "line", "ink", "faint", "on-bar"];
    this.colours = Object.fromEntries(colours.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    this.pen.font = `10.5px ${style.fontFamily}`;
    this.pen.textBaseline = "middle";
    this.scene = scene;
    this.scale = scale;
    this.height = height;
    this.ticks = scene.zone.ticks(scene.range, scale.width / 80);
  }

  /** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
  box(colour, x, y, width, height) {
    this.pen.fillStyle = this.colours[colour];
    this.pen.fillRect(x, y, width, height);
  }

  /**
   * Round times, and each start of the daemon.
   * @param {number} height
   */
  grid(height) {
    for (const { time } of this.ticks) this.box("line", Math.round(this.scale.x(time)), 0, 1, height);
    for (const { time } of within(this.scene.starts, this.scene.range)) {
      for (let y = 0; y < height; y += 6) this.box("faint", Math.round(this.scale.x(time)), y, 1, 2);
    }
  }

  axis() {
    const [{ pen, scale }, ground] = [this, this.height - AXIS];
    this.grid(ground + 4);
    this.box("line", 0, ground, scale.width, 1);
    [pen.fillStyle, pen.textAlign] = [this.colours.faint, "center"];
    for (const { time, label } of this.ticks) {
      const half = pen.measureText(label).width / 2;
      pen.fillText(label, Math.min(Math.max(scale.x(time), half), scale.width - half), ground + 13);
    }
    const bins = Array.from({ length: Math.ceil(scale.width / BIN) }, () => SIGNS.map(() => 0));
    for (const { time, rank } of this.scene.shown.marks) bins[Math.floor(scale.x(time) / BIN)][rank]++;
    const most = Math.max(4, ...bins.map((bin) => bin.reduce((sum, count) => sum + count)));
    for (const [at, bin] of bins.entries()) {
      let y = ground;
      for (const [rank, count] of bin.entries()) {
        const height = count && Math.max((count / most) * (ground - 10), 1);
        y -= height;
        this.box(SIGNS[rank].colour, at * BIN, y, BIN - 1, height);
      }
    }
  }

  /**
   * @param {Row} row
   * @param {number} top
   */
  row({ kind, lane, group, height }, top) {
    const middle = top + height / 2;
    if (kind === "more") return;
    if (kind === "set") this.set(group, top + 5, height - 8);
    if (kind === "machine") this.bars(lane.spans, middle - BAR / 2);
    this.waits(lane.waits, middle);
    this.marks(lane.marks, middle);
  }

  /** @type {(group: Group, top: number, height: number) => void} */
  set(group, top, height) {
    const { pen, scale, scene } = this;
    const counts = census(group, scale, scene.known);
    const totals = counts[0].map((_, x) => counts.reduce((sum, count) => sum + count[x], 0));
    const sizes = group.lane.spans;
    let most = Math.max(1, ...totals);
    eachStretch(sizes, scene.known, ({ word }) => {
      most = Math.max(most, Number(word));
    });
    const levels = totals.map(() => 0);
    for (const [at, condition] of STACK.entries()) {
      // One sick machine in a thousand must still show.
      const least = TROUBLES.includes(condition) ? 2 : 0;
      pen.beginPath();
      for (const [x, count] of counts[at].entries()) {
        if (count < 1e-6) continue;
        const own = Math.min(Math.max((count / most) * height, least), height - levels[x]);
        levels[x] += own;
        pen.rect(x, top + height - levels[x], 1, own);
      }
      [pen.fillStyle, pen.globalAlpha] = [this.colours[condition], condition === "Running" ? 0.45 : 1];
      pen.fill();
    }
    pen.globalAlpha = 1;
    pen.beginPath();
    eachStretch(sizes, scene.known, ({ word }, from, to) => {
      for (const time of [from, to]) pen.lineTo(scale.x(time), top + height - (Number(word) / most) * height);
    });
    [pen.strokeStyle, pen.lineWidth] = [this.colours.faint, 1];
    pen.stroke();
  }

  /** @type {(spans: Stroke[], top: number) => void} */
  bars(spans, top) {
    // Running goes underneath, so that what lasted only a moment still shows.
    for (const isRunning of [true, false]) {
      eachStretch(spans, this.scene.known, ({ word }, from, to) => {
        const [left, right] = [from, to].map((time) => Math.round(this.scale.x(time)));
        if ((word === "Running") === isRunning) this.box(word, left, top, Math.max(right - left, 2), BAR);
      });
    }
  }

  /** @type {(waits: Stroke[], middle: number) => void} */
  waits(waits, middle) {
    const { pen, scale } = this;
    eachStretch(waits, this.scene.known, ({ word, text }, from, to) => {
      const [left, width] = [scale.x(from), scale.x(to) - scale.x(from)];
      if (word === "held") this.box("hold", left, middle + BAR / 2 - 2, Math.max(width, 2), 2);
      if (width < 70) return;
      const whole = `${word}: ${text}`;
      let length = Math.min(whole.length, Math.floor(width / 4));
      const cut = () => (length < whole.length ? `${whole.slice(0, length).trimEnd()}…` : whole);
      while (length > 0 && pen.measureText(cut()).width > width - 18) length -= 3;
      pen.fillStyle = this.colours["on-bar"];
      pen.fillText(cut(), left + 10, middle);
    });
  }

  /** @type {(marks: Stroke[], middle: number) => void} */
  marks(marks, middle) {
    const { pen, scale } = this;
    const taken = new Uint8Array(scale.width);
    [pen.strokeStyle, pen.lineJoin] = [this.colours.paper, "round"];
    for (const { time, rank, withheld } of within(marks, this.scene.known).sort(graverFirst)) {
      const x = Math.round(scale.x(time));
      if (taken[x]) continue;
      const reach = rank === OTHER ? 4 : 8;
      taken.fill(1, x - reach, x + reach + 1);
      pen.save();
      pen.translate(x, middle);
      const colour = this.colours[SIGNS[rank].colour];
      if (withheld) [pen.fillStyle, pen.strokeStyle, pen.lineWidth] = [this.colours.paper, colour, 2];
      else [pen.fillStyle, pen.lineWidth] = [colour, 2.5];
      pen.stroke(PATHS[rank]);
      pen.fill(PATHS[rank]);
      pen.restore();
    }
  }
}

/** @type {(a: Stroke, b: Stroke) => number} */
export const graverFirst = (a, b) => a.rank - b.rank;
