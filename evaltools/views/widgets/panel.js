// Displays HTML rendered in Python, and sends clicks on `data-action` elements and shortcut keys to the kernel.
const REPLY_TIMEOUT_MS = 1500;
const DISCONNECTED_MESSAGE =
  "This widget has lost its kernel, so it saves nothing more. Run the cell again to resume with what was saved.";
const TIMEOUT_MESSAGE =
  "The kernel has not replied, so your last action has not taken effect. " +
  "If the kernel is busy, wait. If it has stopped or restarted, run the cell again.";

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "et et-panel tex2jax_ignore mathjax_ignore";
  root.tabIndex = 0;
  const notice = root.appendChild(document.createElement("div"));
  notice.className = "connection banner bad";
  notice.setAttribute("role", "alert");
  const content = root.appendChild(document.createElement("div"));
  const updateHtml = () => (content.innerHTML = model.get("html"));

  // Only JupyterLab exposes the kernel's status, so each action also awaits a reply.
  const timerByRequestId = new Map();
  let isConnected = true;
  const updateNotice = (hasTimedOut = false) => {
    notice.textContent = !isConnected ? DISCONNECTED_MESSAGE : hasTimedOut ? TIMEOUT_MESSAGE : "";
    content.classList.toggle("disconnected", !isConnected);
  };
  const kernel = model.widget_manager?.kernel;
  const kernelSignals = [kernel?.statusChanged, kernel?.disposed];
  const handleKernelSignal = (_kernel, status = "dead") => {
    if (!["restarting", "autorestarting", "dead"].includes(status)) return;
    isConnected = false;
    updateNotice();
  };
  const sendAction = (action) => {
    const id = Math.random();
    timerByRequestId.set(id, setTimeout(updateNotice, REPLY_TIMEOUT_MS, true));
    model.send({ id, action });
  };
  const handleReply = ({ id }) => {
    clearTimeout(timerByRequestId.get(id));
    if (timerByRequestId.delete(id) && !timerByRequestId.size) updateNotice();
  };

  root.addEventListener("click", (event) => {
    const button = event.target.closest("[data-action]");
    if (!button) return;
    // The button is about to be replaced, and the focus would fall back to the notebook.
    root.focus({ preventScroll: true });
    // The second click of a double click lands on the next item, which nobody has read.
    if (event.detail > 1 && "keys" in button.dataset) return;
    sendAction(JSON.parse(button.dataset.action));
  });

  // JupyterLab captures keys at the document, where `1` makes a heading and `d d` deletes the cell.
  // Only a listener on the window runs earlier. Escape and chords, such as Shift+Enter and Ctrl+S, stay Jupyter's.
  const handleKeydown = (event) => {
    if (!event.composedPath().includes(root) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "Escape" || (event.key === "Enter" && event.shiftKey)) return;
    event.stopPropagation();
    const button = content.querySelector(`[data-keys~="${CSS.escape(event.key)}"]`);
    const action = model.get("shortcuts")[event.key];
    if (!button && !action) return;
    event.preventDefault();
    root.focus({ preventScroll: true });
    // A button's action names the displayed item. Key repeat may step through cases, but must not annotate them.
    if (action) sendAction(action);
    else if (!event.repeat) button.click();
  };

  window.addEventListener("keydown", handleKeydown, true);
  model.on("change:html", updateHtml);
  model.on("msg:custom", handleReply);
  kernelSignals.forEach((signal) => signal?.connect(handleKernelSignal));
  updateHtml();
  return () => {
    window.removeEventListener("keydown", handleKeydown, true);
    kernelSignals.forEach((signal) => signal?.disconnect(handleKernelSignal));
  };
}

export default { render };
