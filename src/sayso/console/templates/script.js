// It brings in what is new, and never moves what is under the pointer. The local console works without it.

import { post, signStatement } from "./passkeys.js";

const POLL_MS = 1000;
const PATIENCE_MS = 15000;
const UNREACHABLE = "The console is not answering.";
const RESTARTED = "The console was restarted. Open the new address that it printed.";

const byId = (id) => document.getElementById(id);
const isShared = "shared" in document.body.dataset;
const title = document.title;
let seen = byId("held") ? document.body.dataset.version : "";

// Returns the page, or null if nothing has changed. Throws a sentence for the reader if there is no answer.
async function load(address, options = { signal: AbortSignal.timeout(PATIENCE_MS) }) {
  let response, text;
  try {
    response = await fetch(address, options);
    text = await response.text();
  } catch {
    throw new Error(UNREACHABLE);
  }
  if (response.status === 204) return null;
  if (response.status === 401) {
    location.reload(); // which puts the sign-in page in the place of what was shown
    throw new Error("You are signed out.");
  }
  if (response.status === 403 && !isShared) throw new Error(RESTARTED);
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("alarm")) throw new Error([403, 413, 429].includes(response.status) ? text : UNREACHABLE);
  return page;
}

function showTrouble(text) {
  byId("offline").hidden = !text;
  byId("offline").textContent = text && `${text} This page may be out of date.`;
}

// What the server last sent for each element. The reader may have opened or typed something in it since.
const served = new WeakMap();
const remember = (root) => root.querySelectorAll("[data-part], #answered").forEach((part) => served.set(part, part.innerHTML));

// Returns whether anything changed.
function update(old, now) {
  if (!old || !now || (served.get(old) ?? old.innerHTML) === now.innerHTML) return false;
  served.set(old, now.innerHTML);
  old.replaceChildren(...now.childNodes);
  return true;
}

const replace = (id, fresh) => update(byId(id), fresh.getElementById(id));

// Held calls

// A click that was meant for something else must not sign.
function pause(element) {
  element.inert = true;
  setTimeout(() => (element.inert = false), 600);
}

// A card keeps its place and its arguments. Only the parts that have changed are replaced.
function updateCard(card, fresh) {
  const height = card.getBoundingClientRect().height;
  card.style.minHeight = `${height}px`;
  card.className = fresh.className;
  for (const part of card.querySelectorAll("[data-part]")) {
    const comment = part.querySelector("[name=comment]")?.value ?? "";
    if (!update(part, fresh.querySelector(`[data-part="${part.dataset.part}"]`))) continue;
    part.querySelectorAll("[name=comment]").forEach((field) => (field.value = comment));
    pause(part);
  }
  if (card.getBoundingClientRect().height > height + 1) pause(byId("held")); // the cards below have moved
}

function showHeld(fresh) {
  for (const card of fresh.querySelectorAll(".held")) {
    if (byId(card.id)) updateCard(byId(card.id), card);
    else {
      byId("held").querySelector(".empty")?.remove();
      byId("held").append(card);
      remember(card);
      pause(card);
      pause(byId("answered"));
    }
  }
  replace("matching", fresh);
  if (replace("answered", fresh)) pause(byId("answered"));
  countPicked();
}

// This page's address, with the cards that are on the screen, so that the server says what became of each.
function ownAddress() {
  const query = new URLSearchParams(location.search);
  const cards = [...document.querySelectorAll(".held:not(.done)")].map((card) => card.dataset.entry);
  if (cards.length) query.set("cards", cards.slice(-300).join(","));
  return `${location.pathname}?${query}`;
}

async function refresh() {
  const status = await load(`status?${new URLSearchParams({ seen })}`);
  if (!status) return;
  for (const id of ["waiting", "verified", "alarm"]) replace(id, status);
  document.title = byId("waiting").textContent ? `(${byId("waiting").textContent}) ${title}` : title;
  const page = byId("held") || byId("state") ? await load(ownAddress()) : status;
  const failure = status.getElementById("notice") ?? page.getElementById("notice");
  if (failure) throw new Error(`${failure.textContent.trim()}.`);
  if (byId("held")) showHeld(page);
  replace("state", page);
  seen = status.body.dataset.version;
}

// One at a time, or an older page could overwrite a newer one.
let refreshing = Promise.resolve();
function refreshInTurn() {
  refreshing = refreshing.then(refresh).then(() => showTrouble(""), (error) => showTrouble(error.message));
  return refreshing;
}

async function poll() {
  await refreshInTurn();
  setTimeout(poll, POLL_MS);
}

// Forms

function say(place, text) {
  place.querySelector(":scope > .trouble")?.remove();
  if (!text) return;
  const line = Object.assign(document.createElement("p"), { className: "trouble", textContent: text });
  line.setAttribute("role", "alert");
  place.append(line);
}

// Returns a line for each thing that was not recorded.
async function send(action, body) {
  const page = await load(action, { method: "POST", body, signal: AbortSignal.timeout(PATIENCE_MS) });
  return [...page.querySelectorAll("[data-failed]")].map((line) => line.textContent.trim());
}

// The passkey is asked once for each call or grant that the form names. Closing its prompt stops the rest.
async function sendSigned(action, body) {
  const failures = [];
  for (const id of body.getAll("id")) {
    let prepared;
    const one = new URLSearchParams(body);
    one.set("id", id);
    try {
      prepared = await post("statement", { id, answer: body.get("answer"), scope: body.get("scope") ?? "call" });
      one.set("signed", await signStatement(prepared));
    } catch (error) {
      failures.push(`${error.message} This was not recorded.`);
      if (prepared) break;
      continue;
    }
    failures.push(...(await send(action, one)));
  }
  return failures;
}

byId("sign-out")?.addEventListener("click", () => post("signout").then(() => location.reload(), (error) => showTrouble(error.message)));

// An answer leaves its card in place, so that a second click cannot land on the next call.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  const place = form.closest(".held, .row, .link, .card, #together");
  try {
    const body = new URLSearchParams(new FormData(form, event.submitter));
    const sender = isShared && body.has("id") ? sendSigned : send;
    const failures = await sender(form.getAttribute("action"), body);
    say(place, failures.join("\n"));
    if (place.matches(".link") && !failures.length) location.reload();
    if (place.matches("#together")) document.querySelectorAll(".pick input").forEach((box) => (box.checked = false));
    await refreshInTurn();
  } catch (error) {
    const fate = error.message === RESTARTED ? "Nothing was recorded." : "This may not have been recorded. Try again.";
    say(place, `${error.message} ${fate}`);
  }
  form.ariaBusy = null;
});

function countPicked() {
  const form = byId("together");
  if (!form) return;
  const picked = document.querySelectorAll(".pick input:checked").length;
  form.hidden = document.querySelectorAll(".pick input").length < 2 && !picked && !form.querySelector(".trouble");
  form.classList.toggle("active", picked > 0);
  byId("picked").textContent = `${picked} selected`;
  form.querySelectorAll("[name=answer]").forEach((button) => (button.disabled = !picked));
}

document.addEventListener("change", countPicked);
byId("pick-all")?.removeAttribute("hidden");
byId("pick-all")?.addEventListener("click", () => {
  document.querySelectorAll(".pick input").forEach((box) => (box.checked = true));
  countPicked();
});

document.addEventListener("keydown", (event) => {
  const box = document.querySelector("[type=search]");
  if (event.key === "/" && box && !event.target.matches("input")) {
    event.preventDefault();
    box.focus();
  }
});

// Readings that ran out of time

async function finishReading() {
  let link;
  while ((link = document.querySelector("[data-auto]")) && byId("rows").children.length < 25) {
    const fresh = await load(link.href);
    byId("rows").append(...fresh.getElementById("rows").children);
    replace("more", fresh);
  }
  if ((link = document.querySelector("[data-whole]"))) replace("sums", await load(link.href, {}));
}

byId(`hold-${location.hash.slice(1)}`)?.scrollIntoView(); // a notification's link ends in the call's id
remember(document);
countPicked();
poll();
finishReading().catch((error) => showTrouble(error.message));
