// A browser moves a range input as soon as a finger touches it, even if the finger then scrolls.
// So native changes are discarded during a touch, and only a tap or a horizontal drag is committed.
const DRAG_THRESHOLD_PX = 10;
const SCROLL_THRESHOLD_PX = 48;
const NATIVE_EVENT_TIMEOUT_MS = 500;
const FLING_TIMEOUT_MS = 150;

// A touch that stops a fling is not a tap. A fling is a run of scroll events after a finger moved.
let lastFlingTime = -Infinity;
const isFlinging = ({ timeStamp }) => timeStamp - lastFlingTime < FLING_TIMEOUT_MS;
addEventListener("touchmove", ({ timeStamp }) => (lastFlingTime = timeStamp), { passive: true });
addEventListener("scroll", (event) => {
  if (isFlinging(event)) lastFlingTime = event.timeStamp;
});

/** Move `slider` to the viewport coordinate `clientX`, and return its value. */
function getValueAt(slider, clientX) {
  const { left, width } = slider.getBoundingClientRect();
  const thumbWidth = 2 * parseFloat(getComputedStyle(document.documentElement).fontSize);
  const fraction = (clientX - left - thumbWidth / 2) / (width - thumbWidth);
  // The assignment clamps the value and rounds it to the step.
  slider.value = Number(slider.min) + fraction * (slider.max - slider.min);
  return slider.value;
}

/**
 * Replace the slider's native touch handling. `onPreview` receives the value during a drag, and
 * null after it. `onCommit` receives the final value of a tap or a drag.
 */
export function addTouchHandlers(slider, { onPreview, onCommit }) {
  let touch;
  let timerId;
  slider.onpointerdown = (event) => {
    clearTimeout(timerId);
    touch =
      event.pointerType === "mouse"
        ? null
        : { startX: event.clientX, startY: event.clientY, isTap: !isFlinging(event) };
  };
  slider.onpointermove = ({ clientX, clientY }) => {
    if (!touch || touch.hasEnded) return;
    const distanceX = Math.abs(clientX - touch.startX);
    const distanceY = Math.abs(clientY - touch.startY);
    touch.isTap &&= Math.max(distanceX, distanceY) <= DRAG_THRESHOLD_PX;
    touch.isDrag = touch.isDrag
      ? distanceY < Math.max(distanceX, SCROLL_THRESHOLD_PX)
      : distanceX > Math.max(distanceY, DRAG_THRESHOLD_PX);
    onPreview(touch.isDrag ? getValueAt(slider, clientX) : null);
  };
  slider.onpointerup = slider.onpointercancel = ({ type, clientX }) => {
    if (!touch) return;
    touch.hasEnded = true;
    onPreview(null);
    if ((touch.isTap || touch.isDrag) && type === "pointerup") {
      onCommit(getValueAt(slider, clientX));
    }
  };
  for (const type of ["touchend", "touchcancel", "pointerup"]) {
    slider.addEventListener(type, () => {
      clearTimeout(timerId);
      timerId = setTimeout(() => (touch = null), NATIVE_EVENT_TIMEOUT_MS);
    });
  }
  slider.onkeydown = () => (touch = null);
  for (const type of ["input", "change"]) {
    slider.addEventListener(type, (event) => {
      if (!touch || !event.isTrusted) return;
      event.stopImmediatePropagation();
      if (!touch.isDrag || touch.hasEnded) onPreview(null);
    });
  }
  slider.addEventListener("click", (event) => {
    if (touch) event.stopImmediatePropagation();
  });
}
