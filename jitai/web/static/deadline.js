// Shows a notice once a response would be late. Timestamps use the phone's clock.
const MAX_CHECK_INTERVAL_MS = 60_000;
const closedNotice = document.querySelector("#closed-notice");
let timerId;

/** Convert the server's remaining seconds to deadlines for an unstarted and a started response. */
export function createDeadline({ secondsLeft, secondsLeftIfStarted }) {
  return {
    closesAt: Date.now() + 1000 * secondsLeft,
    closesAtIfStarted: Date.now() + 1000 * secondsLeftIfStarted,
  };
}

/** Show the notice if the draft's deadline has passed, and otherwise schedule the next check. */
export function updateDeadlineNotice({ deadline, startedAt }) {
  if (!deadline) return;
  const closesAt = startedAt < deadline.closesAt ? deadline.closesAtIfStarted : deadline.closesAt;
  const remainingMs = closesAt - Date.now();
  closedNotice.hidden = remainingMs > 0;
  clearTimeout(timerId);
  if (remainingMs > 0) {
    const delayMs = Math.min(remainingMs, MAX_CHECK_INTERVAL_MS);
    timerId = setTimeout(updateDeadlineNotice, delayMs, { deadline, startedAt });
  }
}
