// Buttons that change something. Each asks first, in a dialog that updates leave alone.

import { refresh } from "./live.js";
import { call } from "./session.js";

const part = (name) => document.getElementById(`confirm-${name}`);

export function confirmAction(button) {
  const dialog = document.getElementById("confirm");
  const form = dialog.querySelector("form");
  const { call: path, question, detail, verb, reason } = button.dataset;
  form.reset();
  part("question").textContent = question;
  part("detail").textContent = detail;
  part("yes").textContent = verb;
  part("yes").className = button.classList.contains("danger") ? "primary danger" : "primary";
  part("reason").hidden = reason === undefined;
  part("problem").hidden = true;
  part("no").onclick = () => dialog.close();
  form.onsubmit = async (event) => {
    event.preventDefault();
    try {
      await call(path, reason === undefined ? {} : { reason: form.elements.reason.value });
      dialog.close();
      refresh();
    } catch (error) {
      part("problem").textContent = error.message;
      part("problem").hidden = false;
    }
  };
  dialog.showModal();
}
