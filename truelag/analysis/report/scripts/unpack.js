// Unpacks the library and the data.

/** Returns the text that assets.pack stored in an element. */
function unpack(id) {
  const binary = atob(document.getElementById(id).textContent), bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

/** Loads plotly.js, and returns the page's data. */
async function loadPage() {
  const [library, data] = await Promise.all([unpack("library"), unpack("data")]);
  document.head.append(element("script", {}, library));  // the policy allows it by its hash
  document.body.removeAttribute("aria-busy");
  return JSON.parse(data);
}
