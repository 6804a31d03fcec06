// Times are milliseconds since 1970, shown in the browser's zone or in UTC.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** @type {Record<string, number>} */
export const UNITS = { d: DAY, h: HOUR, m: MINUTE, s: SECOND };

const TICKS = [
  ...[1, 2, 5, 10, 15, 30].flatMap((count) => [count * SECOND, count * MINUTE]),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 28, 91, 364].map((count) => count * DAY),
].sort((a, b) => a - b);

/** @typedef {{ since: number, until: number }} Range */

/** @param {number} time */
export const rfc3339 = (time) => new Date(time).toISOString().replace(".000", "");

/**
 * In its two largest units.
 * @param {number} length
 */
export function lasting(length) {
  let left = Math.round(length / SECOND) * SECOND;
  const parts = Object.entries(UNITS).map(([unit, size]) => {
    const count = Math.floor(left / size);
    left -= count * size;
    return count > 0 ? `${count}${unit}` : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0 ? "under 1s" : `${parts[first]} ${parts[first + 1] ?? ""}`.trim();
}

export class Zone {
  /** @param {boolean} isUtc */
  constructor(isUtc) {
    this.isUtc = isUtc;
  }

  /** @param {number} time */
  offset(time) {
    return this.isUtc ? 0 : -new Date(time).getTimezoneOffset() * MINUTE;
  }

  /**
   * Such as 2026-03-02T14:05:17.410.
   * @param {number} time
   */
  civil(time) {
    return new Date(time + this.offset(time)).toISOString().slice(0, -1);
  }

  /** @param {number} time */
  date(time) {
    return this.civil(time).slice(0, 10);
  }

  /** @param {number} time */
  clock(time) {
    return this.civil(time).slice(11, 19);
  }

  /** @param {number} time */
  name(time) {
    const offset = this.offset(time);
    return offset === 0 ? "UTC" : `UTC${offset < 0 ? "-" : "+"}${rfc3339(Math.abs(offset)).slice(11, 16)}`;
  }

  /** @param {number} time */
  full(time) {
    return `${this.date(time)} ${this.clock(time)}`;
  }

  /**
   * A time with no offset is in this zone. NaN if it is no time.
   * @param {string} text
   */
  read(text) {
    // In an address a space stands for the plus sign of an offset.
    const [, date, clock = "00:00", offset] = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[-+ ][\d:]+)?)?$/.exec(text) ?? [];
    if (!date) return Number.NaN;
    return Date.parse(`${date}T${clock}${offset?.replace(" ", "+") ?? (this.isUtc ? "Z" : "")}`);
  }

  /**
   * At most `most` round times.
   * @param {Range} range
   * @param {number} most
   */
  ticks({ since, until }, most) {
    const step = TICKS.find((step) => (until - since) / step <= most) ?? until - since;
    const ticks = [];
    for (let civil = Math.ceil((since + this.offset(since)) / step) * step; ; civil += step) {
      const time = civil - this.offset(civil - this.offset(civil));
      if (time > until) return ticks;
      const isMidnight = civil % DAY === 0;
      ticks.push({ time, label: isMidnight ? this.date(time) : this.clock(time).slice(0, step < MINUTE ? 8 : 5) });
    }
  }
}
