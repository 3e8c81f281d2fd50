// Keeps the page current while it is in view. The page works without this.
const PERIOD_MS = 5000;

async function refresh() {
  const address = new URL(location);
  address.searchParams.delete("name");
  address.searchParams.set("again", "1");
  let page;
  try {
    const reply = await fetch(address.origin + "/" + address.search);
    if (reply.ok) page = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {
    // The headline below says it.
  }
  if (!page) {
    document.querySelector("header").className = "bad";
    document.querySelector("h1").textContent = "The stub does not answer";
    document.querySelector("#detail").textContent = "What this page shows is out of date.";
    return;
  }
  document.querySelector("header").className = page.querySelector("header").className;
  for (const part of page.querySelectorAll("[data-live]")) {
    const old = document.getElementById(part.id);
    if (!old) continue;
    // Replacing what someone is using would lose their place.
    const isInUse = old.contains(document.activeElement) ||
      (!getSelection().isCollapsed && getSelection().containsNode(old, true));
    if (!isInUse && !old.isEqualNode(part)) old.replaceWith(part);
  }
}

async function keepRefreshing() {
  if (!document.hidden) await refresh();
  setTimeout(keepRefreshing, PERIOD_MS);
}

setTimeout(keepRefreshing, PERIOD_MS);
