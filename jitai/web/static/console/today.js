// Polls for new alerts and shows a notice when the page is stale.
// An automatic reload would discard a note that is being written.
const ALERT_POLL_INTERVAL_MS = 30_000;
const staleNotice = document.querySelector("[data-poll-url]");

/** Show the notice if there is a newer alert or the request fails, and hide it otherwise. */
async function pollForNewAlerts() {
  const response = await fetch(staleNotice.dataset.pollUrl, { redirect: "manual" }).catch(
    () => null,
  );
  const hasNewAlert =
    response?.ok && (await response.json()) > Number(staleNotice.dataset.newestAlertId);
  const failureCause =
    response?.type === "opaqueredirect"
      ? "You have been signed out"
      : "The service can't be reached";
  staleNotice.firstChild.textContent = hasNewAlert
    ? "A new alert has come in."
    : `${failureCause}, so new alerts won't show here.`;
  staleNotice.hidden = Boolean(response?.ok) && !hasNewAlert;
}

if (staleNotice) setInterval(pollForNewAlerts, ALERT_POLL_INTERVAL_MS);
