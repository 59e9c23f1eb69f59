const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const small = new Intl.NumberFormat("en", { maximumFractionDigits: 2, maximumSignificantDigits: 2, roundingPriority: "lessPrecision" });
const large = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function count(n) {
  if (Math.abs(n) >= 100_000) return large.format(n);
  return (Math.abs(n) < 10 ? small : whole).format(n);
}

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

export const moment = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const keyName = (key) => (key === "" ? "(the empty key)" : key);
