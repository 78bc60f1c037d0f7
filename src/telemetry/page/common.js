// The page's scripts are joined into one module, in the order of page.cpp. They set textContent and never markup.

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function formatCount(value) {
  if (value >= 1e5) return value.toLocaleString("en", { notation: "compact" });
  return value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
}

function formatTime(milliseconds) {
  return milliseconds < 1000 ? `${formatCount(milliseconds)} ms` : `${formatCount(milliseconds / 1000)} s`;
}

// The page is at the server's root, wherever a proxy or --root-path has put that.
const root = location.origin + location.pathname.replace(/\/?$/, "/");

// It is kept in memory only, so it goes with the tab.
let apiKey = "";

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// The reply, if its status is 200.
async function call(path, options = {}) {
  const headers = { ...options.headers };
  // A header holds bytes, and the server compares a key's UTF-8.
  if (apiKey) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(apiKey))}`;
  const response = await fetch(root + path, { ...options, headers, cache: "no-store" });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `The server answered ${response.status}`);
}

