// Browsers do not start a web worker from a file:// URL, so run the search worker in an iframe instead.
// The file name stops the offline plugin from loading its equivalent from a CDN.
if (location.protocol === "file:") {
  window.Worker = class extends EventTarget {
    constructor(url) {
      super();
      const iframe = Object.assign(document.createElement("iframe"), { hidden: true });
      document.body.append(iframe);
      this.scope = iframe.contentWindow;
      this.scope.postMessage = (data) => this.dispatchEvent(new MessageEvent("message", { data }));
      const script = Object.assign(iframe.contentDocument.createElement("script"), { src: url });
      this.loaded = new Promise((resolve) => script.addEventListener("load", resolve));
      iframe.contentDocument.body.append(script);
    }

    postMessage(data) {
      this.loaded.then(() => this.scope.dispatchEvent(new MessageEvent("message", { data })));
    }
  };
}
