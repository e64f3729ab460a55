// Follows a job's output. It only ever becomes text nodes.

import { call } from "./session.js";

const KEPT_CHARACTERS = 400_000;
const KEPT_PIECES = 4000;
const WAIT_S = 10;
const RETRY_MS = 2000;
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)/g;

let followed;

export function followOutput() {
  const log = document.querySelector(".log");
  if (log === (followed?.log ?? null)) return;
  followed?.stop.abort();
  followed = log ? new Follower(log) : undefined;
  followed?.run();
}

class Follower {
  stop = new AbortController();
  decoders = new Map();
  characters = 0;
  lastSource = "";
  isAtLineStart = true;
  wasCut = false;

  constructor(log) {
    this.log = log;
  }

  async run() {
    const { job, task } = this.log.dataset;
    const request = { follow: true, wait_s: WAIT_S, ...(task && { task: Number(task) }) };
    this.say("Following");
    while (!this.stop.signal.aborted) {
      // Each waiting request holds one of the few connections that a browser opens to a host.
      if (document.hidden) {
        await new Promise((wake) => document.addEventListener("visibilitychange", wake, { once: true }));
      }
      try {
        const output = await call(`/jobs/${job}/output`, request, this.stop.signal);
        request.cursor = output.cursor;
        this.add(output.pieces);
        this.say(output.done ? "Ended" : "Following");
        if (output.done) return;
      } catch (error) {
        if (this.stop.signal.aborted) return;
        this.say(`Trying again: ${error.message}`);
        await new Promise((wake) => setTimeout(wake, RETRY_MS));
      }
    }
  }

  say(state) {
    const cut = this.wasCut ? " · only the end is shown; treadle logs has it all" : "";
    document.getElementById("log-state").textContent = state + cut;
  }

  add(pieces) {
    const log = this.log;
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 8;
    for (const piece of pieces) {
      const span = document.createElement("span");
      span.className = piece.notice ? "notice" : piece.stream;
      const text = this.textOf(piece);
      this.wasCut ||= text.length > KEPT_CHARACTERS;
      span.textContent = text.slice(-KEPT_CHARACTERS);
      this.characters += span.textContent.length;
      log.append(span);
    }
    while (this.characters > 2 * KEPT_CHARACTERS || log.childElementCount > KEPT_PIECES) {
      this.characters -= log.firstChild.textContent.length;
      log.firstChild.remove();
      this.wasCut = true;
    }
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
  }

  textOf(piece) {
    const source = `${piece.serial} ${piece.notice ? "notice" : piece.stream}`;
    let text = piece.notice ? `${piece.notice}\n` : this.decode(source, piece.data ?? "");
    if (!text) return "";
    const breaksLine = source !== this.lastSource && !this.isAtLineStart;
    const startsLine = breaksLine || this.isAtLineStart;
    this.lastSource = source;
    this.isAtLineStart = text.endsWith("\n");
    if ("numbered" in this.log.dataset && !piece.notice) {
      const prefix = `[${piece.task}] `;
      text = (startsLine ? prefix : "") + text.replace(/\n(?!$)/g, `\n${prefix}`);
    }
    return (breaksLine ? "\n" : "") + text;
  }

  // A character may be split between two pieces, so each stream keeps its decoder.
  decode(source, base64) {
    if (!this.decoders.has(source)) this.decoders.set(source, new TextDecoder());
    const binary = atob(base64);
    const bytes = new Uint8Array(binary.length);
    for (let place = 0; place < binary.length; place++) bytes[place] = binary.charCodeAt(place);
    const text = this.decoders.get(source).decode(bytes, { stream: true });
    return text.replace(TERMINAL_CODES, "").replace(/\r\n?/g, "\n");
  }
}
