// Elements are built here and nowhere else. A string only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | false | undefined} Child */

/**
 * @param {string} tag A tag's name, with classes after dots.
 * @param {Child[]} children
 * @param {Record<string, string>} attributes
 */
export function make(tag, children = [], attributes = {}) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  if (classes.length > 0) element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children.filter((child) => child !== false && child !== undefined));
  return element;
}

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (!(element instanceof kind)) throw new Error(`the page has no ${id}`);
  return element;
}

/** @param {string} id */
export const part = (id) => find(id, HTMLElement);

/**
 * Leaves alone the children that have not changed, so that an update keeps the focus and the selected text.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function fill(parent, children) {
  const wanted = [...make("div", children).childNodes];
  for (const [index, child] of wanted.entries()) {
    const held = parent.childNodes[index];
    if (!held) parent.append(child);
    else if (!held.isEqualNode(child)) held.replaceWith(child);
  }
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/**
 * Reasons put commands between backticks.
 * @param {string} text
 */
export const prose = (text) => text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? make("code", [piece]) : piece));

/** @param {number} count */
export const figure = (count) => count.toLocaleString("en");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${figure(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} colour The name of a colour in the style sheet. */
export function swatch(colour) {
  const element = make("span.swatch");
  element.style.background = `var(--${colour})`;
  return element;
}

/** @param {{ colour: string, shape: string }} sign */
export function glyph({ colour, shape }) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("class", "glyph");
  svg.setAttribute("viewBox", "-5 -5 10 10");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", shape);
  path.style.fill = `var(--${colour})`;
  svg.append(path);
  return svg;
}
