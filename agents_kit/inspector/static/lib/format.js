// Numbers, money and times in words.
const compactNumber = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const smallAmount = new Intl.NumberFormat("en", { maximumSignificantDigits: 2, minimumSignificantDigits: 2 });
const largeAmount = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

export const count = (number) => number.toLocaleString("en");
export const compact = (number) => compactNumber.format(number);
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const tokensOf = (usage) => usage.input_tokens + usage.output_tokens;

export function dollars(amount) {
  if (amount == null) return "–";
  const number = Number(amount);
  return `$${(number > 0 && number < 0.1 ? smallAmount : largeAmount).format(number)}`;
}

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.max(0, Math.round(seconds * 1000))} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  return seconds < 172800 ? `${(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86400)} days`;
}

export const now = () => Date.now() / 1000;

export const dateTime = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ago(seconds) {
  const age = now() - seconds;
  if (age < 60) return "just now";
  if (age < 3600) return `${Math.floor(age / 60)} min ago`;
  if (age < 86400) return `${Math.floor(age / 3600)} h ago`;
  if (age < 7 * 86400) return `${plural(Math.floor(age / 86400), "day")} ago`;
  return new Date(seconds * 1000).toLocaleDateString(undefined, { dateStyle: "medium" });
}

/** A conversation or job without a name goes by its id, whose start is the same for all of its time. */
export function nameOf({ id, name, title, forked_from }) {
  if (name !== id) return title ?? name;
  if (forked_from) return `${title ?? "Conversation"} (fork ${id.slice(-4)})`;
  return title ?? `${sentence(id.split("_")[0])} ${id.slice(-6)}`;
}
