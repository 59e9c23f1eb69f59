// The editor's text box and its line numbers.

import { $ } from "./dom.js";

const box = $("text");
const numbers = $("line-numbers");

function numberLines() {
  numbers.textContent = box.value.split("\n").map((_, i) => i + 1).join("\n");
}

export function setText(text) {
  if (box.value !== text) box.value = text;
  numberLines();
}

export function selectLine(line) {
  const lines = box.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  box.focus();
  box.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  box.scrollTop = (box.scrollHeight * (line - 1)) / lines.length - box.clientHeight / 2;
}

box.addEventListener("input", numberLines);
box.addEventListener("scroll", () => (numbers.scrollTop = box.scrollTop));
