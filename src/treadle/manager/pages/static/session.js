// The session's key. Unlike a cookie, what is stored here is out of the reach of this host's other ports.

let key = "";

export function remember(name, value) {
  try {
    localStorage.setItem(name, value);
  } catch {
    // Site data is forbidden, so it lasts as long as this page.
  }
}

export function takeKey() {
  if (!location.hash.startsWith("#key=")) return;
  const offered = location.hash.slice("#key=".length);
  history.replaceState(null, "", location.pathname + location.search);
  if (offered.startsWith(`${document.body.dataset.session}.`) && document.body.dataset.session) {
    remember("key", (key = offered));
  }
}

export function keyHeader() {
  try {
    return { "Treadle-Page-Key": localStorage.getItem("key") ?? key };
  } catch {
    return { "Treadle-Page-Key": key };
  }
}

export async function call(path, body, signal) {
  const response = await fetch(`/page-api${path}`, {
    method: "POST",
    headers: { ...keyHeader(), "Content-Type": "application/json" },
    body: JSON.stringify(body),
    signal,
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
