// Figures as text. One that is missing shows as a dash.

const NONE = "–";
const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const count = (value) => (value === undefined ? NONE : whole.format(value));
export const rate = (value) => `${(value < 100 ? short : whole).format(value)}/s`;
export const rateOf = (stats, name) => stats?.[`${name}_details`]?.rate ?? 0;
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function bytes(value) {
  if (value === undefined) return NONE;
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), 4);
  const scaled = value / 1024 ** power;
  return `${(power && scaled < 100 ? short : whole).format(scaled)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const byteRate = (stats, name) => `${bytes(rateOf(stats, name))}/s`;

export function duration(ms) {
  if (ms === undefined) return NONE;
  const seconds = Math.max(ms / 1000, 0);
  const units = [
    [86400, "d"],
    [3600, "h"],
    [60, "min"],
  ];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit}`;
}
