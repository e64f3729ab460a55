import { confirmAction } from "./actions.js";
import { onKey } from "./keys.js";
import { goInPlace, keepCurrent, localiseTimes, togglePause } from "./live.js";
import { followOutput } from "./output.js";
import { remember, takeKey } from "./session.js";

const TYPING_PAUSE_MS = 200;

function toggleTheme() {
  const root = document.documentElement;
  const shown = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  remember("theme", (root.dataset.theme = shown === "dark" ? "light" : "dark"));
}

function onClick(event) {
  const target = event.target.closest("a, button");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  if (target.id === "theme") toggleTheme();
  else if (target.id === "live") togglePause();
  else if (target.id === "show-keys") document.getElementById("keys").showModal();
  else if (target.dataset.call) confirmAction(target);
  else if ("inPlace" in target.dataset) {
    event.preventDefault();
    goInPlace(target.href);
    document.getElementById(target.dataset.inPlace)?.scrollIntoView({ block: "nearest" });
  }
}

function filterAsTyped(form) {
  let timer;
  const apply = () => {
    clearTimeout(timer);
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    goInPlace(location.pathname + (query.size ? `?${query}` : ""));
  };
  form.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE_MS);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    apply();
  });
  if (location.hash === "#search") form.elements.q.focus();
}

takeKey();
localiseTimes(document);
followOutput();
document.addEventListener("refreshed", followOutput);
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.querySelectorAll("#filters").forEach(filterAsTyped);
if (["200", "503"].includes(document.body.dataset.status)) keepCurrent();
