// Numbers, times and users' text, as people read them.

export const whole = new Intl.NumberFormat("en").format;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
export const shortName = (path) => path.split("/").pop();

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(seconds < 3 ? 1 : 0))} s`;
  if (seconds < 3600) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Number((seconds / 3600).toFixed(1))} h`;
  return `${whole(Math.round(seconds / 86400))} days`;
}

/** `now` is the database's time, since the browser's clock may be off. */
export function relative(time, now) {
  const seconds = (new Date(time) - new Date(now)) / 1000;
  if (Math.abs(seconds) < 1) return "now";
  const span = duration(Math.round(Math.abs(seconds)));
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const EXACT = { ...CLOCK, year: "numeric", month: "short", day: "numeric", second: "2-digit", fractionalSecondDigits: 3 };
const formatter = (options) => {
  const { format } = new Intl.DateTimeFormat(undefined, options);
  return (time) => format(new Date(time));
};
export const clock = formatter(CLOCK);
export const exact = formatter({ ...EXACT, timeZoneName: "short" });
export const ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
export const zonedClock = formatter({ ...CLOCK, timeZoneName: "short" });

/** A minute's lateness at "p50" or "p99". It is counted in buckets, and the last has no end. */
export const bound = (minute, share) => `${minute[`lateness_${share}_over`] ? ">" : "≤"} ${duration(minute[`lateness_${share}_ms`] / 1000)}`;

/** Shows control characters, and those that reverse the text around them, as escapes. */
export const visible = (text) =>
  text.replace(
    /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
