import { $ } from "./dom.js";

const themeItem = "ration-theme";

export function startTheme() {
  const root = document.documentElement.dataset;
  root.theme = localStorage.getItem(themeItem) ?? "";
  $("theme").addEventListener("click", () => {
    const dark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.theme = dark ? "light" : "dark";
    localStorage.setItem(themeItem, root.theme);
  });
}
