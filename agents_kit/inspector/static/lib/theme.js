// Light or dark: the system's choice, until the user makes their own.
const root = document.documentElement;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const announce = () => dispatchEvent(new Event("themechange"));

root.dataset.theme = localStorage.getItem("theme") ?? "system";
systemIsDark.addEventListener("change", announce);

export function switchTheme() {
  const isDark = root.dataset.theme === "system" ? systemIsDark.matches : root.dataset.theme === "dark";
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  announce();
}

/** The colour that a variable of theme.css has now, for a canvas, which cannot read variables. */
export function colour(variable) {
  const probe = document.body.appendChild(document.createElement("span"));
  probe.style.color = `var(${variable})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}
