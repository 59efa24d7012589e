// Stores drafts in localStorage and retries them until the server acknowledges them.
// Each server reply is broadcast to all tabs.
//
// Drafts outlive an upgrade, so their keys must not change:
//   url, answers, seconds, partial   the request's URL and fields
//   startedAt, answeredAt            the times of the first and the latest input
//   unsent                           whether the draft is queued for sending
//   once                             whether to delete it after any reply (a safety snapshot or
//                                    a support request)
//   until                            the time after which it is deleted, unless it is unsent
import "./outbox.js";

const KEY_PREFIX = "jitai ";
const RETRY_INTERVAL_MS = 4000;
const replyChannel = new BroadcastChannel("jitai");

let storage = {};
try {
  storage = localStorage ?? storage;
} catch {
  // Storage is blocked, so drafts are held in memory until the page closes.
}

// Where Background Sync is supported, offline.js sends the outbox's copy of each unsent draft,
// even after every page has closed.
let outboxPromise = self.SyncManager && caches.open("jitai outbox").catch(() => {});
let isFlushing = false;
let isFlushPending = false;

/** Return the draft stored under `key`, or null. */
export function loadDraft(key) {
  return JSON.parse(storage[KEY_PREFIX + key] ?? "null");
}

/** Store `draft` under `key`. Throws if the storage quota is exceeded. */
export function saveDraft(key, draft) {
  storage[KEY_PREFIX + key] = JSON.stringify(draft);
}

/** Delete the draft stored under `key`. */
function deleteDraft(key) {
  delete storage[KEY_PREFIX + key];
}

/** Return all drafts as [key, draft] pairs, oldest first. */
export function listDrafts() {
  return Object.keys(storage)
    .filter((storageKey) => storageKey.startsWith(KEY_PREFIX))
    .map((storageKey) => storageKey.slice(KEY_PREFIX.length))
    .map((key) => [key, loadDraft(key)])
    .sort(([, first], [, second]) => first.answeredAt - second.answeredAt);
}

/** Run `operation` on the outbox cache after all earlier operations, and ignore its failure. */
function enqueueOutboxOperation(operation) {
  outboxPromise &&= outboxPromise.then(async (cache) => {
    if (cache) await operation(cache).catch(() => {});
    return cache;
  });
}

/** Return the outbox cache's key for the draft stored under `key`. */
function getOutboxKey(key) {
  return `/outbox/${encodeURIComponent(key)}`;
}

/** Ask the service worker to send the outbox when the phone is online. */
function registerBackgroundSync() {
  enqueueOutboxOperation(async () =>
    (await navigator.serviceWorker.getRegistration()).sync.register("answers"),
  );
}

/** Post one draft, update its stored state and broadcast the server's reply. */
async function sendDraft(key, draft) {
  const reply = await postDraft(draft);
  if (reply.complete || reply.gone || draft.once) {
    deleteDraft(key);
  } else if (JSON.stringify(loadDraft(key)) === JSON.stringify(draft)) {
    saveDraft(key, { ...draft, unsent: false, partial: true });
  }
  if (!loadDraft(key)?.unsent) enqueueOutboxOperation((cache) => cache.delete(getOutboxKey(key)));
  replyChannel.postMessage({ url: draft.url, ...reply });
  // This page says that the prompt has closed. Reloaded, it says that the prompt was answered.
  if (reply.complete && key === location.pathname && !document.forms.length) location.reload();
}

/** Send all unsent drafts in order. A call during a flush schedules one more flush. */
export async function flushDrafts() {
  const unsentDrafts = listDrafts().filter(([, draft]) => draft.unsent);
  for (const [key, draft] of unsentDrafts) {
    enqueueOutboxOperation((cache) =>
      cache.put(getOutboxKey(key), new Response(JSON.stringify(draft))),
    );
  }
  if (unsentDrafts.length && (isFlushing || document.hidden)) registerBackgroundSync();
  if (isFlushing) {
    isFlushPending = true;
    return;
  }
  isFlushing = true;
  for (const [key, draft] of unsentDrafts) {
    await sendDraft(key, draft).catch(() => {
      registerBackgroundSync();
      replyChannel.postMessage({ url: draft.url, failed: true });
    });
  }
  isFlushing = false;
  if (isFlushPending) {
    isFlushPending = false;
    flushDrafts();
  }
}

for (const [key, draft] of listDrafts()) {
  if (!draft.unsent && Date.now() > draft.until) deleteDraft(key);
}
addEventListener("online", flushDrafts);
document.addEventListener("visibilitychange", flushDrafts);
setInterval(flushDrafts, RETRY_INTERVAL_MS);
flushDrafts();
