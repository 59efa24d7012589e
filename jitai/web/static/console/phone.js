// Polls the decisions panel beside the simulated phone, and reloads the phone on a new message.
"use strict";

const POLL_INTERVAL_MS = 700;
const decisionsPanel = document.getElementById("decisions");
const phoneFrame = document.querySelector("iframe");
let renderedHtml;
let previousMessageId;

/** Fetch and render the decisions panel, and show the inbox if a new message has arrived. */
async function refreshDecisions() {
  const response = await fetch(location.origin + decisionsPanel.dataset.sourceUrl);
  const html = await response.text();
  if (!response.ok || response.redirected || html === renderedHtml) return;
  decisionsPanel.innerHTML = renderedHtml = html;
  const messageId = decisionsPanel.firstElementChild.dataset.newestMessage;
  // A partly answered form or a page with crisis resources must stay on the screen.
  const isFrameInUse = phoneFrame.contentDocument.querySelector("form, .card");
  if (previousMessageId && messageId !== previousMessageId && !isFrameInUse) {
    phoneFrame.src = phoneFrame.getAttribute("src");
  }
  previousMessageId = messageId;
}

document
  .getElementById("participant-chooser")
  .addEventListener("change", (event) => event.currentTarget.submit());
refreshDecisions();
setInterval(refreshDecisions, POLL_INTERVAL_MS);
