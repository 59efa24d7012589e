// Shows crisis resources and queues support requests. Both work offline.
import { flushDrafts, listDrafts, saveDraft } from "./draft-store.js";

const dialogTemplate = document.getElementById("help-dialog");
const helpLink = document.querySelector("a[href^='/help']");
// On a page that belongs to no study, only the server may know a crisis line.
const isLinkReplaced = dialogTemplate?.hasAttribute("data-replaces-link");
const personalPath = location.pathname.match(/^\/me\/\w+/)?.[0];
const generateIdempotencyKey = () => crypto.getRandomValues(new Uint32Array(4)).join("");
const isSupportRequest = (url) =>
  url.startsWith(`${location.origin}${personalPath}/support-requests?`);
let dialog;
let requestState;

/** Show only the dialog's elements that belong to the support request's state. */
function renderDialog() {
  for (const element of dialog.querySelectorAll("[data-state]")) {
    element.hidden = element.dataset.state !== (requestState ?? "idle");
  }
}

/** Open the help dialog, creating it from its template on first use. */
function openDialog() {
  if (!dialog) {
    dialog = document.body.appendChild(
      document.importNode(dialogTemplate.content.firstElementChild, true),
    );
    dialog.querySelector("[data-close]").onclick = ({ detail: clickCount }) => {
      if (clickCount < 2) dialog.close();
    };
    if (!personalPath) dialog.querySelector("[data-support]").remove();
  }
  renderDialog();
  if (!dialog.open) dialog.showModal();
  dialog.querySelector("h2").focus();
}

/** Queue a support request as a draft, and show its state in the dialog. */
function requestSupport() {
  const key = generateIdempotencyKey();
  const url = `${location.origin}${personalPath}/support-requests?submission=${key}`;
  const now = Date.now();
  saveDraft(url, { url, once: true, unsent: true, startedAt: now, answeredAt: now });
  requestState = "sending";
  openDialog();
  flushDrafts();
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-support]");
  if (button) {
    if (event.detail < 2 || !requestState) requestSupport();
    event.preventDefault(); // This comes last, so the form is submitted if storage is full.
  } else if (event.target === helpLink && !event.defaultPrevented && isLinkReplaced) {
    event.preventDefault();
    // Resetting the state shows the button again, for another request.
    if (requestState === "sent") requestState = undefined;
    openDialog();
  }
});

new BroadcastChannel("jitai").onmessage = ({ data: reply }) => {
  if (!requestState || !isSupportRequest(reply.url)) return;
  requestState = reply.complete ? "sent" : reply.gone ? "rejected" : "queued";
  renderDialog();
};

if (listDrafts().some(([, draft]) => isSupportRequest(draft.url))) {
  requestState = navigator.onLine ? "sending" : "queued";
  openDialog();
}
if (personalPath) document.querySelector("main [data-support]")?.removeAttribute("hidden");

// A page from the back/forward cache may hold used idempotency keys, with which its forms would
// get the earlier responses.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const input of document.getElementsByName("_idempotency_key")) {
    input.value = generateIdempotencyKey();
  }
});

if (helpLink && isLinkReplaced) {
  navigator.serviceWorker
    ?.register("/offline.js")
    .then(async () => {
      (await navigator.serviceWorker.ready).active.postMessage({
        fallbackUrl: `${helpLink.href}?offline=1`,
      });
    })
    .catch(() => {}); // Registration fails offline. The dialog works without the service worker.
}

// The offline page can replace a form's response, whose URL does not accept GET.
const retryLink = document.getElementById("retry");
if (retryLink) {
  retryLink.href = location.href.replace(/\/(consent|settings|status|support|zone)$/, "");
}
