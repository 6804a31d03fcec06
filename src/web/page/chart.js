// The timeline on screen: an element for each row in sight, the canvases over them, the pointer and the keys.

import { counted, figure, fill, find, make, part } from "./dom.js";
import { CONDITIONS, standingAt } from "./model.js";
import { Painter, Scale } from "./paint.js";
import { bareName, goesBy, NO_SET } from "./rows.js";
import { showTip } from "./tip.js";
import { around, currentView, go } from "./view.js";

/** @typedef {import("./rows.js").Row} Row */
/** @typedef {import("./time.js").Range} Range */

/** A shorter drag is a click. */
const DRAG_PIXELS = 5;
/** Where a set's row has its arrow. */
const ARROW_PIXELS = 32;

export class Chart {
  /** @type {import("./paint.js").Scene | undefined} */
  scene;
  /** @type {import("./rows.js").Folds} */
  folds = new Map();
  /** @type {Map<string, HTMLElement>} */
  #elements = new Map();
  /** The key of the row that the keyboard is on. */
  #cursor = "";
  /** @type {PointerEvent | undefined} */
  #press;
  #lanes = part("lanes");
  #axis = find("axis", HTMLCanvasElement);

  /** @param {{ zoom: (range: Range) => void, refold: () => void }} asks */
  constructor(asks) {
    this.asks = asks;
    const plot = part("plot");
    plot.addEventListener("pointerdown", (event) => {
      const isOnScrollbar = event.clientX > this.#lanes.getBoundingClientRect().left + this.#lanes.clientWidth;
      this.#press = event.button === 0 && !isOnScrollbar ? event : undefined;
    });
    addEventListener("pointermove", (event) => this.#move(event));
    addEventListener("pointerup", (event) => this.#release(event));
    addEventListener("pointercancel", () => this.#drop());
    this.#lanes.addEventListener("keydown", (event) => this.#key(event));
    this.#lanes.addEventListener("scroll", () => {
      part("tip").hidden = true;
      this.draw();
    });
    new ResizeObserver(() => this.draw()).observe(this.#lanes);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  get #rows() {
    return this.scene?.shown.rows ?? [];
  }

  /** @param {import("./paint.js").Scene} scene */
  #scale(scene) {
    return new Scale(scene.range, Math.max(this.#lanes.clientWidth - part("corner").offsetWidth, 100));
  }

  draw() {
    const { scene } = this;
    if (!scene) return;
    const longest = this.#rows.reduce((most, { lane }) => Math.max(most, lane.name.length), 0);
    part("plot").style.setProperty("--letters", String(longest));
    part("rows").style.height = `${scene.shown.height}px`;
    const [{ scrollTop, clientHeight }, scale] = [this.#lanes, this.#scale(scene)];
    const inSight = this.#rows.filter(({ top, height }) => top + height > scrollTop && top < scrollTop + clientHeight);
    new Painter(this.#axis, scene, scale, part("top").clientHeight).axis();
    const painter = new Painter(find("bars", HTMLCanvasElement), scene, scale, clientHeight);
    painter.grid(clientHeight);
    for (const row of inSight) painter.row(row, row.top - scrollTop);

    const chosen = bareName(currentView().why);
    this.#elements = new Map(inSight.map((row) => [row.key, this.#element(row, chosen, scene.known.until)]));
    const [list, elements] = [part("rows"), [...this.#elements.values()]];
    const isSame = list.children.length === elements.length && elements.every((row, at) => list.children[at] === row);
    if (!isSame) list.replaceChildren(...elements);
    this.#lanes.setAttribute("aria-activedescendant", this.#elements.has(this.#cursor) ? this.#cursor : "");
  }

  /** @type {(row: Row, chosen: string, time: number) => HTMLElement} */
  #element({ key, kind, lane, group, shown, isTroubled, top, height }, chosen, time) {
    const element =
      this.#elements.get(key) ?? make(`div.row.${kind}`, [make("div.label")], { id: key, role: "treeitem" });
    const condition = CONDITIONS[standingAt(lane.spans, time)?.word ?? ""];
    const name = kind === "more" ? `Show ${figure(group.members.length - shown)} more` : lane.name;
    const more =
      kind === "machine" ? (condition ?? "gone") : kind === "set" && counted(group.members.length, "machine");
    const some = group.members.length < group.all.length && `${figure(group.members.length)} of `;
    const count =
      kind === "set" && make("small", [some, figure(group.all.length)], { title: "Machines in this range" });
    fill(element.children[0], [make("span", [make("bdi", [name])], { title: name }), count]);
    Object.assign(element.style, { top: `${top}px`, height: `${height}px` });
    element.classList.toggle("cursor", key === this.#cursor);
    element.classList.toggle("gone", kind === "machine" && !condition);
    element.classList.toggle("troubled", kind === "machine" && isTroubled);
    element.ariaLabel = [name, more, kind !== "more" && isTroubled && "in trouble"].filter(Boolean).join(", ");
    element.ariaLevel = kind === "machine" || kind === "more" ? "2" : "1";
    element.ariaSelected = String(kind !== "more" && goesBy(lane, chosen));
    if (kind === "set") element.ariaExpanded = String(shown > 0);
    return element;
  }

  /**
   * Puts the keyboard on a row and brings it into sight. Says whether there is such a row.
   * @param {(row: Row) => boolean} isWanted
   */
  reveal(isWanted) {
    const rows = this.#rows.filter(isWanted);
    const row = rows.find(({ key }) => key === this.#cursor) ?? rows[0];
    if (!row) return false;
    const [lanes, room] = [this.#lanes, 40];
    const lowest = row.top + row.height + room - lanes.clientHeight;
    lanes.scrollTop = Math.min(Math.max(lanes.scrollTop, lowest), row.top - room);
    this.#cursor = row.key;
    this.draw();
    return true;
  }

  /** @param {PointerEvent} event */
  #x(event) {
    return event.clientX - this.#axis.getBoundingClientRect().left;
  }

  /** @param {PointerEvent} event */
  #rowAt({ target }) {
    const key = target instanceof Element && target.closest(".row")?.id;
    return this.#rows.find((row) => row.key === key);
  }

  /**
   * The pixels that the pointer has been dragged over.
   * @param {PointerEvent} event
   */
  #dragged(event) {
    if (!this.#press || this.#x(this.#press) < 0) return undefined;
    const ends = [this.#press, event].map((end) => Math.min(Math.max(this.#x(end), 0), this.#axis.clientWidth));
    const [left, right] = [Math.min(...ends), Math.max(...ends)];
    return right - left >= DRAG_PIXELS ? { left, right } : undefined;
  }

  /** @param {PointerEvent} event */
  #move(event) {
    const [dragged, row, x, brush] = [this.#dragged(event), this.#rowAt(event), this.#x(event), part("brush")];
    brush.hidden = !dragged;
    part("tip").hidden = true;
    if (dragged) {
      brush.style.left = `${dragged.left + part("corner").offsetWidth}px`;
      brush.style.width = `${dragged.right - dragged.left}px`;
    } else if (this.scene && x >= 0 && (row ? row.kind !== "more" : event.target === this.#axis)) {
      showTip(event, this.scene, this.#scale(this.scene), x, row);
    }
  }

  #drop() {
    [this.#press, part("brush").hidden] = [undefined, true];
  }

  /** @param {PointerEvent} event */
  #release(event) {
    const [wasPressed, dragged, row] = [this.#press, this.#dragged(event), this.#rowAt(event)];
    this.#drop();
    if (dragged && this.scene) {
      const scale = this.#scale(this.scene);
      this.asks.zoom({ since: scale.time(dragged.left), until: scale.time(dragged.right) });
    } else if (wasPressed && row) {
      this.#cursor = row.key;
      const isOnArrow = event.clientX - this.#lanes.getBoundingClientRect().left < ARROW_PIXELS;
      if (row.kind === "set" && isOnArrow) this.#fold(row);
      else this.#open(row);
    }
  }

  /** @param {Row} row */
  #open(row) {
    if (row.kind === "more") {
      this.#cursor = this.#rows[this.#rows.indexOf(row) - 1].key;
      this.folds.set(row.lane.name, "whole");
      this.asks.refold();
    } else if (row.lane.name === NO_SET) this.#fold(row);
    else go({ why: row.lane.name });
  }

  /** @param {Row} row */
  #fold({ group, shown }) {
    const { name } = group.lane;
    this.folds.set(name, shown > 0 ? "closed" : "few");
    this.asks.refold();
    this.reveal((row) => row.kind === "set" && row.lane.name === name);
  }

  /** @param {KeyboardEvent} event */
  #key(event) {
    const [rows, page] = [this.#rows, Math.floor(this.#lanes.clientHeight / 24)];
    const at = rows.findIndex((row) => row.key === this.#cursor);
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    const [by, row] = [moves[event.key], rows[at]];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (by) this.reveal((row) => row === rows[Math.min(Math.max(at + by, 0), rows.length - 1)]);
    else if (row && (event.key === "Enter" || (event.key === " " && row.kind === "more"))) this.#open(row);
    else if (row && event.key === " ") this.#fold(row);
    else if (row && event.key === "z") {
      const times = [...row.lane.spans, ...row.lane.waits, ...row.lane.marks].map(({ time }) => time);
      if (times.length > 0) this.asks.zoom(around(times.sort((a, b) => a - b)));
    } else return;
    event.preventDefault();
  }
}
